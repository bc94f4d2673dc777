// Goes through a trace from its first image to its last, and hands out the crash points on the way.
#pragma once

#include "search.hpp"

namespace crashline
{

class TraceWalk
{
public:
    TraceWalk(const Trace &trace, const Survey &survey, Timeline &timeline, Oracle &oracle,
              const Heartbeat &heartbeat)
        : trace_(trace), survey_(survey), timeline_(timeline), oracle_(oracle),
          heartbeat_(heartbeat)
    {
    }

    struct Visitor {
        // Returns whether it is time to examine. A point that is not `ours` is an earlier shard's.
        std::function<bool(CrashPoint &&point, bool ours)> add;
        // Finishes with the points so far, and returns whether to go on.
        std::function<bool()> examine;
        // Whether `add` will only count the next point that is ours.
        std::function<bool()> skips_next = [] { return false; };
    };

    // Puts the first image in the Timeline.
    void rewind();
    // Leaves the final image in the Timeline, even if the visitor stops early.
    void visit(const SearchSettings &settings, const Visitor &visitor);

private:
    const Trace &trace_;
    const Survey &survey_;
    Timeline &timeline_;
    Oracle &oracle_;
    const Heartbeat &heartbeat_;
};

} // namespace crashline
