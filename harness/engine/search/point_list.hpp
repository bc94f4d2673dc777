// The workload's crash points in one shard, and what all passes so far have covered of each.
#pragma once

#include <deque>

#include "coverage.hpp"
#include "judge.hpp"
#include "passes.hpp"

namespace crashline
{

class PointList
{
public:
    struct Progress {
        Level level = Level::NONE; // that the search is working towards
        uint64_t points = 0, points_left = 0;
    };

    // Takes the shard's crash points in order.
    void add(const CrashPoint &point, bool is_site, bool may_be_formatting);
    // Takes a point of an earlier shard at which the pool may still be being formatted.
    void add_earlier(const CrashPoint &point);
    // Damage that lasts shows at the last point, wherever it was done.
    void make_last_a_site();

    [[nodiscard]] size_t size() const { return points_.size(); }
    [[nodiscard]] size_t segment_of(size_t number) const { return points_.at(number).segment; }
    [[nodiscard]] bool is_in(const Pass &pass, size_t number) const;
    // Formatting can be followed only from each crash point to the next.
    [[nodiscard]] bool may_follow_formatting(size_t number) const;
    // The reference outputs that judge the states of a pass. The trace has so many segments.
    [[nodiscard]] WantedReferences references_for(const Pass &pass, size_t segments) const;

    // Lowers neither of the two.
    void raise(size_t number, Level level, const mpz_class &covered);
    [[nodiscard]] bool all_reach(Level level) const;
    [[nodiscard]] Progress progress(Level level) const;
    void add_to(Coverage &coverage) const;

private:
    struct Point {
        uint64_t events = 0;
        size_t segment = 0;
        bool is_site = false; // it is the first at its place in the code
        bool may_be_formatting = false;
        bool returns_with_pending_lines = false;
        Level level = Level::NONE;
        mpz_class covered; // dropped once it is final, since it may have many thousand digits
    };

    std::deque<Point> points_, earlier_points_;
    mpz_class covered_;
};

} // namespace crashline
