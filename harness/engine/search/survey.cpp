#include "survey.hpp"

#include <algorithm>
#include <map>

namespace crashline
{

namespace
{

enum class Change : uint8_t { NOTHING, ONLY_ZEROS, DATA };

// What a store is about to change.
Change change_by(const Event &store, const Timeline &timeline)
{
    Change change = Change::NOTHING;
    each_line(store, [&](uint64_t offset) {
        if (change == Change::DATA)
            return;
        const Content before = timeline.line(offset);
        Content after = before;
        overlay_store(store, offset, after);
        for (size_t word = 0; word < LINE_WORDS; word++)
            for (uint64_t byte = 0xff; byte != 0 && before[word] != after[word]; byte <<= 8)
                if ((before[word] ^ after[word]) & byte)
                    change =
                        std::max(change, before[word] & byte ? Change::DATA : Change::ONLY_ZEROS);
    });
    return change;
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
        : timeline_(timeline), heartbeat_(heartbeat), tree_(trace.tree())
    {
        for (const PoolInfo &pool : trace.pools()) {
            if (pool.bytes > 0)
                old_pools_ |= pool_bit(survey_.largest_pool_bytes.size());
            survey_.largest_pool_bytes.push_back(pool.bytes);
        }
        if (tree_ ? std::ranges::all_of(tree_->files, std::logical_not{}, &FileEntry::bytes)
                  : old_pools_ == 0)
            survey_.pools_new_from = 0;
        if (tree_)
            survey_.changed_pools = tree_->rearranged_pools();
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
        fences_ += event.kind == CL_FENCE || event.kind == CL_SYNC;
        if (event.kind == CL_STORE || event.kind == CL_RESIZE)
            survey_.initial_lines.add(event, timeline_);
        if (event.kind == CL_STORE)
            add_store(event);
        else if (event.kind == CL_RESIZE)
            add_resize(event);
    }

    Survey take()
    {
        if (survey_.pools_new_from)
            survey_.overwrites.resize(survey_.last_changing_store + 1);
        return std::move(survey_);
    }

private:
    void add_store(const Event &event)
    {
        const uint64_t store = numbers_.of(event);
        const PoolSet pool = pool_bit(pool_of(event.offset));
        survey_.stores += !event.continues_store();
        survey_.has_stacks = survey_.has_stacks || event.stack != 0;
        survey_.storing_threads.insert(event.thread);
        survey_.stored_pools |= pool;
        if (const Change change = change_by(event, timeline_); change != Change::NOTHING) {
            survey_.changed_pools |= pool;
            survey_.last_changing_store = std::max(survey_.last_changing_store, store);
            if (survey_.pools_new_from && event.role() != CL_STORE_COUNT)
                note_signs_of_use(event, store, change);
        }
        survey_.watched.add_changes(event, timeline_);
        timeline_.store(event);
    }

    void note_signs_of_use(const Event &event, uint64_t store, Change change)
    {
        survey_.overwrites.resize(survey_.last_changing_store + 1);
        if (change == Change::DATA && event.role() != CL_STORE_SIZE)
            survey_.overwrites[store] = true;
        if (store >= survey_.first_repeating_store)
            return;
        const auto first = fences_at_first_change_.try_emplace(
            std::pair(event.stack, pool_of(event.offset)), fences_);
        if (first.first->second != fences_)
            survey_.first_repeating_store = store;
    }

    void add_resize(const Event &event)
    {
        const size_t pool = pool_of(event.offset);
        const uint64_t bytes = within_pool(event.offset);
        survey_.largest_pool_bytes[pool] = std::max(survey_.largest_pool_bytes[pool], bytes);
        if (survey_.stores > 0 && event.flags != CL_RESIZED)
            survey_.transient_pools |= pool_bit(pool);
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
    const FileTree *tree_;
    Survey survey_;
    StoreNumbers numbers_;
    uint32_t thread_ = 1;
    PoolSet old_pools_ = 0; // had a size before the workload, and have not been emptied
    bool destroyed_contents_ = false;
    uint64_t fences_ = 0;                                                    // and syncs
    std::map<std::pair<uint32_t, size_t>, uint64_t> fences_at_first_change_; // by stack and pool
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
