// The search walks the trace several times, and each pass adds to what the earlier ones covered. So
// whenever it is stopped, its effort has been spread over the whole trace.
#pragma once

#include <unordered_set>

#include "strategy.hpp"

namespace crashline
{

struct Pass {
    // What it works towards. At NONE it takes only the crash points at which an operation returns
    // with lines that are not durable.
    Level level;
    size_t stride = 1; // at the level POINTS, it takes one crash point in so many
    // It goes through what was taken on trust, and ends at the first point that proves too large.
    bool enumerates_checksums = false;
    // At the level POINTS, it also tries all states of a point that needs only a few runs for that.
    bool finishes_small_points = false;

    // How many crash points may wait before they are examined.
    [[nodiscard]] size_t points_at_once() const;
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
