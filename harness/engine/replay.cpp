#include "replay.hpp"

#include <algorithm>

#include "state_id.hpp"

namespace crashline
{

Replay::Replay(const Trace &trace, const std::string &image_path, OracleSettings settings,
               Heartbeat heartbeat)
    : trace_(trace), heartbeat_(std::move(heartbeat)), timeline_(image_path),
      survey_(take_survey()), oracle_(std::move(settings), timeline_, std::move(survey_.watched),
                                      survey_.largest_pool_bytes, heartbeat_),
      judge_(oracle_), blame_(trace_, timeline_, oracle_, judge_)
{
    timeline_.locate(final_);
    final_.events = trace_.event_count();
    final_.operations_done = survey_.operations;
}

Replay::Survey Replay::take_survey()
{
    trace_.load_initial(timeline_.own().image, heartbeat_);
    Survey survey{.largest_pool_bytes = timeline_.own().image.size()};
    BoundaryFinder finder;
    bool exists = trace_.pools()[0].existed;
    EventReader reader(trace_);
    while (const Event *event = reader.next()) {
        finder.add(*event);
        if (event->kind == CL_RESIZE || timeline_.journal_is_long()) {
            heartbeat_();
            timeline_.forget({});
        }
        if (event->kind == CL_STORE) {
            survey.stores += !event->continues_store();
            survey.storing_threads.insert(event->thread);
            survey.watched.add(*event);
            timeline_.store(*event);
        } else if (event->kind == CL_RESIZE) {
            survey.largest_pool_bytes = std::max(survey.largest_pool_bytes, event->offset);
            exists = event->flags != CL_REMOVED;
            timeline_.resize(event->offset);
        }
    }
    timeline_.forget({});
    if (survey.stores == 0 || !exists)
        throw Error("the trace holds no store to the pool, or ends without a pool, so there is "
                    "nothing to check. Record a workload that changes the pool.");
    survey.boundaries = finder.take();
    survey.operations = std::ranges::count(survey.boundaries, false, &Boundary::begins);
    return survey;
}

Run Replay::probe(bool tracked)
{
    const Crash crash{.point = &final_};
    Run run = oracle_.run(crash, tracked);
    if (!tracked)
        oracle_.remember(crash, oracle_.intern(run));
    return run;
}

std::string Replay::final_id() const
{
    return id_of({.point = &final_}, trace_, {});
}

double Replay::fraction_done() const
{
    return static_cast<double>(events_done_) / static_cast<double>(trace_.event_count());
}

void Replay::rewind()
{
    trace_.load_initial(timeline_.own().image, heartbeat_);
    timeline_.restart();
    oracle_.restore_workers();
}

void Replay::search(const SearchSettings &settings)
{
    rewind();
    if (oracle_.observes()) {
        judge_.expect(find_expectations(trace_, survey_.boundaries, timeline_, oracle_));
        rewind();
    }
    Campaign campaign{settings, timeline_, oracle_, judge_, blame_, coverage_};
    Search search(campaign, settings.depth);
    walk(search, settings.rules);
    if (!search.has_formed())
        for (Cause &cause : blame_.causes())
            cause.while_forming = false;
}

void Replay::walk(Search &search, Rules rules)
{
    bool exists = trace_.pools()[0].existed;
    bool has_stored = false;
    size_t segment = 0;
    uint64_t operations_done = 0;
    const auto examine = [&](uint64_t events) {
        search.examine();
        oracle_.forget_journal();
        events_done_ = events;
    };
    Model model(rules, timeline_, [&](CrashPoint &&point) {
        heartbeat_();
        point.segment = segment;
        point.operations_done = operations_done;
        const uint64_t events = point.events;
        if (exists && (search.add(std::move(point)) || timeline_.journal_is_long()))
            examine(events);
    });

    if (trace_.pools()[0].bytes == 0)
        search.pool_created();
    EventReader reader(trace_);
    while (const Event *event = reader.next()) {
        if (event->index % 4096 == 0)
            heartbeat_();
        has_stored = has_stored || event->kind == CL_STORE;
        if (event->kind == CL_RESIZE) { // P11
            // A workload that begins by removing the pool has no use for what was in it.
            exists = exists && (has_stored || event->flags != CL_REMOVED);
            model.crash_before(Moment::of(*event));
            examine(event->index);
            model.truncate(event->offset);
            timeline_.resize(event->offset);
            oracle_.restore_workers();
            exists = event->flags != CL_REMOVED;
            if (event->flags == CL_CREATED && !has_stored)
                search.pool_created();
        } else if (segment < survey_.boundaries.size() &&
                   survey_.boundaries[segment].event == event->index) {
            model.crash_before(Moment::of(*event));
            operations_done += !survey_.boundaries[segment++].begins;
        } else {
            model.apply(*event);
        }
    }
    model.crash_before({.index = trace_.event_count()});
    examine(trace_.event_count());
}

} // namespace crashline
