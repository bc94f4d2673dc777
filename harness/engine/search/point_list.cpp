#include "point_list.hpp"

namespace crashline
{

void PointList::add(const CrashPoint &point, bool is_site, bool may_be_formatting)
{
    const bool returns = point.before.kind == CL_MARKER && point.before.flags == CL_MARK_END;
    points_.push_back(
        {point.events, point.segment, is_site, may_be_formatting, returns && !point.lines.empty()});
}

void PointList::add_earlier(const CrashPoint &point)
{
    earlier_points_.push_back({point.events, point.segment});
}

void PointList::make_last_a_site()
{
    if (!points_.empty())
        points_.back().is_site = true;
}

bool PointList::is_in(const Pass &pass, size_t number) const
{
    if (pass.level == Level::NONE)
        return points_.at(number).returns_with_pending_lines;
    if (pass.level == Level::SITES)
        return points_.at(number).is_site;
    return number % pass.stride == pass.stride / 2;
}

bool PointList::may_follow_formatting(size_t number) const
{
    return points_.at(number == 0 ? 0 : number - 1).may_be_formatting;
}

WantedReferences PointList::references_for(const Pass &pass, size_t segments) const
{
    WantedReferences wanted{.segments = std::vector<bool>(segments)};
    const auto want = [&](const Point &point) {
        wanted.segments[point.segment] = true;
        if (point.segment == 0)
            wanted.prefixes.insert(point.events);
    };
    wanted.segments.back() = true;
    std::ranges::for_each(earlier_points_, want);
    for (size_t i = 0; i < points_.size(); i++) {
        if (!is_in(pass, i) && !may_follow_formatting(i))
            continue;
        want(points_[i]);
        // What is durable at a crash point is mostly what had been stored by the one before.
        if (points_[i].segment == 0 && i > 0)
            want(points_[i - 1]);
    }
    return wanted;
}

void PointList::raise(size_t number, Level level, const mpz_class &covered)
{
    Point &point = points_.at(number);
    if (point.level == Level::EXHAUSTIVE)
        return;
    point.level = std::max(point.level, level);
    if (covered > point.covered) {
        covered_ += covered - point.covered;
        point.covered = covered;
    }
    if (point.level == Level::EXHAUSTIVE)
        point.covered = mpz_class();
}

bool PointList::all_reach(Level level) const
{
    return std::ranges::all_of(points_, [&](const Point &point) { return point.level >= level; });
}

PointList::Progress PointList::progress(Level level) const
{
    Progress progress{level};
    for (const Point &point : points_) {
        if (level != Level::SITES || point.is_site) {
            progress.points++;
            progress.points_left += point.level < level;
        }
    }
    return progress;
}

void PointList::add_to(Coverage &coverage) const
{
    coverage.covered += covered_;
    for (const Point &point : points_)
        if (point.level != Level::EXHAUSTIVE)
            coverage.count_bounded(point.segment);
}

} // namespace crashline
