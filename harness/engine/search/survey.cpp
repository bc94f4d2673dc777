#include "survey.hpp"

#include <algorithm>

namespace crashline
{

namespace
{

bool changes_a_byte(const Event &store, const Timeline &timeline)
{
    bool changes = false;
    each_line(store, [&](uint64_t offset) {
        if (changes)
            return;
        const Content before = timeline.line(offset);
        Content after = before;
        overlay_store(store, offset, after);
        changes = after != before;
    });
    return changes;
}

bool has_contents(const PoolImage &pool, const Heartbeat &heartbeat)
{
    bool found = false;
    each_data_page(pool.file(), pool.size(), heartbeat, [&](uint64_t, Bytes) { found = true; });
    return found;
}

class Surveyor
{
public:
    Surveyor(const Trace &trace, Timeline &timeline, const Heartbeat &heartbeat)
        : timeline_(timeline), heartbeat_(heartbeat)
    {
        for (const PoolInfo &pool : trace.pools()) {
            if (pool.bytes > 0)
                old_pools_ |= pool_bit(survey_.largest_pool_bytes.size());
            survey_.largest_pool_bytes.push_back(pool.bytes);
        }
        if (old_pools_ == 0)
            survey_.pools_new_from = 0;
    }

    void add(const Event &event)
    {
        const bool uses_pool = event.kind == CL_STORE || event.kind == CL_FLUSH ||
                               event.kind == CL_FENCE || event.kind == CL_SYNC;
        if (uses_pool && std::exchange(thread_, event.thread) != event.thread && survey_.stores > 0)
            survey_.switches++;
        if (event.kind == CL_RESIZE || timeline_.journal_is_long()) {
            heartbeat_();
            timeline_.forget({});
        }
        if (event.kind == CL_STORE)
            add_store(event);
        else if (event.kind == CL_RESIZE)
            add_resize(event);
    }

    Survey take() { return std::move(survey_); }

private:
    void add_store(const Event &event)
    {
        const uint64_t store = numbers_.of(event);
        const PoolSet pool = pool_bit(pool_of(event.offset));
        survey_.stores += !event.continues_store();
        survey_.storing_threads.insert(event.thread);
        survey_.stored_pools |= pool;
        if (changes_a_byte(event, timeline_)) {
            survey_.changed_pools |= pool;
            survey_.last_changing_store = std::max(survey_.last_changing_store, store);
        }
        survey_.watched.add_changes(event, timeline_);
        timeline_.store(event);
    }

    void add_resize(const Event &event)
    {
        const size_t pool = pool_of(event.offset);
        const uint64_t bytes = within_pool(event.offset);
        survey_.largest_pool_bytes[pool] = std::max(survey_.largest_pool_bytes[pool], bytes);
        if (survey_.stores == 0 && (event.flags != CL_RESIZED || bytes == 0)) {
            if (has_contents(timeline_.own().image.pools()[pool], heartbeat_))
                destroyed_contents_ = true;
            old_pools_ &= ~pool_bit(pool);
            if (old_pools_ == 0 && !destroyed_contents_)
                survey_.pools_new_from = event.index + 1;
        }
        timeline_.resize(event);
    }

    Timeline &timeline_;
    const Heartbeat &heartbeat_;
    Survey survey_;
    StoreNumbers numbers_;
    uint32_t thread_ = 1;
    PoolSet old_pools_ = 0; // had a size before the workload, and have not been emptied
    bool destroyed_contents_ = false;
};

} // namespace

Survey take_survey(const Trace &trace, Timeline &timeline, const Heartbeat &heartbeat)
{
    trace.load_initial(timeline.own().image, heartbeat);
    Surveyor surveyor(trace, timeline, heartbeat);
    BoundaryFinder finder;
    EventReader reader(trace);
    while (const Event *event = reader.next()) {
        finder.add(*event, reader.thread(event->thread));
        surveyor.add(*event);
    }
    timeline.forget({});

    Survey survey = surveyor.take();
    if (survey.stores == 0 || timeline.own().image.existing() == 0)
        throw Error("the trace holds no store to the pool, or ends without a pool, so there is "
                    "nothing to check. Record a workload that changes the pool.");
    survey.unended_operations = finder.unended();
    survey.boundaries = finder.take();
    survey.operations = std::ranges::count(survey.boundaries, false, &Boundary::begins);
    return survey;
}

} // namespace crashline
