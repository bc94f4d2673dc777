// The workload's marked operations. Their boundaries cut the trace into segments: segment N has the
// crash points that come after N boundaries.
#pragma once

#include <map>

#include "event.hpp"

namespace crashline
{

struct Boundary {
    uint64_t event;
    uint32_t thread;
    bool begins;
    std::string name; // of an operation that begins
};

// Takes the marks of --op-function and crashline.h, or if there are none PMDK's log markers.
class BoundaryFinder
{
public:
    void add(const Event &event);
    [[nodiscard]] std::vector<Boundary> take();

private:
    // Keeps the outermost of each thread's nested pairs.
    struct Outermost {
        void add(const Event &event, bool begins, std::string_view name);
        std::vector<Boundary> boundaries;
        std::map<uint32_t, uint32_t> depths;
    };
    Outermost marked_, logged_;
};

} // namespace crashline
