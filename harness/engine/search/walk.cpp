#include "walk.hpp"

namespace crashline
{

void TraceWalk::rewind()
{
    if (survey_.initial_lines.suffice()) {
        survey_.initial_lines.restore(timeline_, survey_.largest_pool_bytes,
                                      [&] { oracle_.forget_journal(); });
        return;
    }
    oracle_.forget_journal();
    trace_.load_initial(timeline_.own().image, heartbeat_);
    timeline_.restart();
    oracle_.restore_workers();
}

void TraceWalk::visit(const SearchSettings &settings, const Visitor &visitor)
{
    rewind();
    size_t segment = 0;
    uint64_t operations_done = 0;
    bool goes_on = true;
    const auto examine = [&] {
        goes_on = goes_on && visitor.examine();
        oracle_.forget_journal();
    };
    const auto part_of = [&](const CrashPoint &point) {
        return point.events * settings.parts / (trace_.event_count() + 1);
    };
    // Returns whether it is time to examine.
    const auto add = [&](CrashPoint &&point) {
        const Scope scope =
            segment < settings.scopes.size() ? settings.scopes[segment] : Scope::ALL;
        const uint64_t part = part_of(point);
        if (scope == Scope::SKIP || part > settings.part || timeline_.own().image.existing() == 0 ||
            point.events < survey_.pools_new_from.value_or(0))
            return false;
        point.segment = segment;
        point.operations_done = operations_done;
        if (scope == Scope::NOTHING_LOST)
            point.lines.clear();
        return visitor.add(std::move(point), part == settings.part);
    };
    const auto take_point = [&](CrashPoint &&point) {
        heartbeat_();
        if (goes_on && (add(std::move(point)) || timeline_.journal_is_long()))
            examine();
    };
    const auto is_unread = [&](uint64_t offset, uint64_t bytes) {
        return settings.searches_in_levels() && oracle_.presume_unread(offset, bytes);
    };
    const auto is_skipped = [&](const CrashPoint &point) {
        const uint64_t part = part_of(point);
        return part > settings.part || (part == settings.part && visitor.skips_next());
    };
    CrashPoints points(settings.rules, timeline_, take_point, is_unread, is_skipped);

    EventReader reader(trace_);
    while (const Event *event = reader.next()) {
        if (event->index % 4096 == 0)
            heartbeat_();
        if (event->kind == CL_RESIZE) { // P11
            if (goes_on)
                points.crash_before(Moment::of(*event));
            examine();
            points.take(*event);
            timeline_.resize(*event);
            oracle_.restore_workers();
        } else if (!goes_on) {
            if (event->kind == CL_STORE)
                timeline_.store(*event);
            if (timeline_.journal_is_long())
                examine();
        } else if (segment < survey_.boundaries.size() &&
                   survey_.boundaries[segment].event == event->index) {
            points.crash_before(Moment::of(*event));
            operations_done += !survey_.boundaries[segment++].begins;
        } else {
            points.take(*event);
        }
    }
    if (goes_on)
        points.crash_before({.index = trace_.event_count()});
    examine();
}

} // namespace crashline
