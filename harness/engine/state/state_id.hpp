// A finding's id: one crash image, spelled out so that the trace alone can rebuild it.
#pragma once

#include "state.hpp"
#include "trace.hpp"

namespace crashline
{

// `read` gives a line of the Timeline at the position of the crash.
std::string id_of(const Crash &crash, const Trace &trace,
                  const std::function<Content(uint64_t)> &read);

void build_image(const Trace &trace, const std::string &id, Image &image,
                 const Heartbeat &heartbeat);

} // namespace crashline
