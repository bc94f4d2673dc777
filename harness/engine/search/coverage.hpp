// What a search has covered, and the level that this amounts to. docs/search.md defines the levels.
#pragma once

#include <set>

#include "strategy.hpp"

namespace crashline
{

// What all passes so far have covered of one of the workload's crash points.
struct PointCoverage {
    mpz_class covered;
    uint64_t events = 0;
    size_t segment = 0;
    Level level = Level::NONE;
    bool is_site = false; // it is the first at its place in the code
    bool may_be_formatting = false;
};

struct Coverage {
    uint64_t points = 0, bounded_points = 0;
    uint64_t recovery_points = 0; // those of `points` that lie within a recovery
    mpz_class total, covered;
    bool total_is_exact = true;
    uint64_t undecided = 0;           // states that the outputs could not judge
    uint64_t formatting_failures = 0; // states that failed, and that Formatting excused
    std::set<size_t> bounded_segments, failing_segments;

    // Each crash point is counted once by each of these two.
    void count_point(const CrashPoint &point)
    {
        points++;
        recovery_points += point.outer != nullptr;
        total += point.state_count();
        total_is_exact = total_is_exact && point.complete();
    }
    void count_covered(size_t segment, const mpz_class &states, bool exhaustive)
    {
        covered += states;
        if (!exhaustive) {
            bounded_points++;
            bounded_segments.insert(segment);
        }
    }
};

} // namespace crashline
