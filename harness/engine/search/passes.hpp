// The search walks the trace several times, and each pass adds to what the earlier ones covered. So
// whenever it is stopped, its effort has been spread over the whole trace.
#pragma once

#include <unordered_set>

#include "coverage.hpp"

namespace crashline
{

struct Pass {
    Level level;       // what it works towards
    size_t stride = 1; // at the level POINTS, it takes one crash point in so many

    // `number` counts the workload's crash points from 0.
    [[nodiscard]] bool takes(size_t number, const PointCoverage &point) const
    {
        return level == Level::SITES ? point.is_site : number % stride == stride / 2;
    }
    [[nodiscard]] bool takes_all() const { return level != Level::SITES && stride == 1; }
};

// The passes that lead to `wanted`. `seeks_checksums` is for a strategy that can recognise them.
std::vector<Pass> passes_up_to(Level wanted, size_t points, bool seeks_checksums);

// A place in the code is the stack of a crash point, with the stacks of the stores in flight.
class Sites
{
public:
    // Returns whether the point is the first at its place.
    bool add(const CrashPoint &point);

private:
    std::unordered_set<Hash, HashHasher> seen_;
};

} // namespace crashline
