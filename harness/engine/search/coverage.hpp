// How many crash points and states there are, and how many of them a search has covered.
#pragma once

#include <set>

#include "strategy.hpp"

namespace crashline
{

struct Coverage {
    uint64_t points = 0, bounded_points = 0;
    uint64_t recovery_points = 0; // those of `points` that lie within a recovery
    mpz_class total, covered;
    bool total_is_exact = true;
    uint64_t undecided = 0;           // states that the outputs could not judge
    uint64_t formatting_failures = 0; // states that failed, and that Formatting excused
    std::set<size_t> bounded_segments, failing_segments;
    std::set<size_t> failing_with_whole_sectors;

    // Those in which only states with a torn sector fail.
    [[nodiscard]] std::set<size_t> tearing_segments() const
    {
        std::set<size_t> segments = failing_segments;
        std::erase_if(segments,
                      [&](size_t each) { return failing_with_whole_sectors.contains(each); });
        return segments;
    }
    void count_point(const CrashPoint &point)
    {
        points++;
        recovery_points += point.outer != nullptr;
        total += point.state_count();
        total_is_exact = total_is_exact && point.complete();
    }
    void count_bounded(size_t segment)
    {
        bounded_points++;
        bounded_segments.insert(segment);
    }
};

} // namespace crashline
