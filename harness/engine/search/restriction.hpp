// A crash point with only the states that keep certain stores: the point as it would be if the
// program had made those stores durable.
#pragma once

#include <set>

#include "state.hpp"

namespace crashline
{

// How many of the point's pieces come from these stacks.
size_t pieces_from(const CrashPoint &point, const std::set<uint32_t> &stacks);

// Every state of the result is a state of `point` that keeps all stores from these stacks.
CrashPoint keeping_stores_from(const CrashPoint &point, const std::set<uint32_t> &stacks);

// A state of a point that `keeping_stores_from` made of `original`, as a state of `original`.
Crash at_original(const Crash &crash, const CrashPoint &original);

} // namespace crashline
