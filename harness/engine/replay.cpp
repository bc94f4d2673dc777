#include "replay.hpp"

#include <algorithm>

#include "state_id.hpp"

namespace crashline
{

namespace
{

// An operation that lacks its end takes all later ones in, and then nothing need be durable. A
// process that is killed, or a thread that its process leaves behind, has an excuse.
void refuse_missing_ends(const std::vector<Boundary> &boundaries, const EventReader &reader,
                         const std::set<uint64_t> &exited)
{
    std::map<uint32_t, const Boundary *> last;
    for (const Boundary &boundary : boundaries)
        last[boundary.thread] = &boundary;
    for (const auto &[number, boundary] : last) {
        const ThreadInfo thread = reader.thread(number);
        if (boundary->begins && thread.pid == thread.tid && exited.contains(thread.pid))
            throw Error("the operation " + boundary->name + ", begun at event " +
                        std::to_string(boundary->event) +
                        ", had not ended when its process exited. End it on every path.");
    }
}

} // namespace

Replay::Replay(const Trace &trace, const std::string &image_path, OracleSettings settings,
               Heartbeat heartbeat)
    : trace_(trace), heartbeat_(std::move(heartbeat)), timeline_(image_path, trace.pools().size()),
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
    Survey survey;
    for (const PoolInfo &pool : trace_.pools())
        survey.largest_pool_bytes.push_back(pool.bytes);
    BoundaryFinder finder;
    uint32_t thread = 1;
    std::set<uint64_t> exited;
    EventReader reader(trace_);
    while (const Event *event = reader.next()) {
        finder.add(*event);
        if (event->kind == CL_STORE || event->kind == CL_FLUSH || event->kind == CL_FENCE ||
            event->kind == CL_SYNC)
            survey.switches +=
                std::exchange(thread, event->thread) != event->thread && survey.stores;
        if (event->kind == CL_DEATH && event->flags == CL_EXITED)
            exited.insert(reader.thread(event->thread).pid);
        if (event->kind == CL_RESIZE || timeline_.journal_is_long()) {
            heartbeat_();
            timeline_.forget({});
        }
        if (event->kind == CL_STORE) {
            survey.stores += !event->continues_store();
            survey.storing_threads.insert(event->thread);
            survey.stored_pools |= pool_bit(pool_of(event->offset));
            survey.watched.add_changes(*event, timeline_);
            timeline_.store(*event);
        } else if (event->kind == CL_RESIZE) {
            uint64_t &largest = survey.largest_pool_bytes[pool_of(event->offset)];
            largest = std::max(largest, within_pool(event->offset));
            timeline_.resize(*event);
        }
    }
    timeline_.forget({});
    if (survey.stores == 0 || timeline_.own().image.existing() == 0)
        throw Error("the trace holds no store to the pool, or ends without a pool, so there is "
                    "nothing to check. Record a workload that changes the pool.");
    survey.boundaries = finder.take();
    survey.operations = std::ranges::count(survey.boundaries, false, &Boundary::begins);
    survey.unfinished_operations = survey.boundaries.size() - 2 * survey.operations;
    refuse_missing_ends(survey.boundaries, reader, exited);
    return survey;
}

Run Replay::probe(bool tracked)
{
    return oracle_.probe({.point = &final_}, tracked);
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
    if (settings.referee) {
        judge_.defer_to(settings.referee, survey_.boundaries);
    } else if (oracle_.observes()) {
        judge_.expect(find_expectations(trace_, survey_.boundaries, timeline_, oracle_));
        oracle_.forgive_hangs();
        rewind();
    }
    Campaign campaign{settings, timeline_, oracle_, judge_, blame_, coverage_};
    Search search(campaign, settings.depth);
    walk(search, settings);
    has_formed_ = search.has_formed();
    if (oracle_.stop() != Stop::NOT_STOPPED && blame_.causes().empty() && settings.scopes.empty())
        judge_final_image();
    if (!has_formed_)
        for (Cause &cause : blame_.causes())
            cause.while_forming = false;
}

// The probe has run it, so a failure there counts even if the search stopped short of it.
void Replay::judge_final_image()
{
    timeline_.locate(final_);
    final_.segment = survey_.boundaries.size();
    const Crash crash{.point = &final_};
    const OutcomeId outcome = oracle_.answer_now(crash);
    Blame::Context context;
    if (is_failure(judge_(final_, outcome)))
        blame_.consider(crash, outcome, context);
}

void Replay::walk(Search &search, const SearchSettings &settings)
{
    bool exists = timeline_.own().image.existing() != 0;
    bool has_stored = false;
    size_t segment = 0;
    uint64_t operations_done = 0;
    const auto examine = [&](uint64_t events) {
        search.examine();
        oracle_.forget_journal();
        events_done_ = events;
    };
    Model model(settings.rules, timeline_, [&](CrashPoint &&point) {
        heartbeat_();
        point.segment = segment;
        point.operations_done = operations_done;
        const uint64_t events = point.events;
        const char scope = segment < settings.scopes.size() ? settings.scopes[segment] : 'a';
        if (scope == 'o')
            point.lines.clear();
        const bool ours = events * settings.parts / (trace_.event_count() + 1) == settings.part;
        if ((exists && ours && scope != 's' && search.add(std::move(point))) ||
            timeline_.journal_is_long())
            examine(events);
    });

    const auto pool_created = [&] {
        // Where its formatting ends is known only to the search that began with it.
        if (settings.parts > 1)
            throw Error("the workload creates its pool, and such a trace cannot be divided. "
                        "Create the pool with --setup, or replay the trace in one piece.");
        search.pool_created();
    };
    PoolSet with_old_contents = 0;
    for (size_t pool = 0; pool < trace_.pools().size(); pool++)
        with_old_contents |= trace_.pools()[pool].bytes > 0 ? pool_bit(pool) : 0;
    if (with_old_contents == 0)
        pool_created();
    EventReader reader(trace_);
    while (const Event *event = reader.next()) {
        if (event->index % 4096 == 0)
            heartbeat_();
        has_stored = has_stored || event->kind == CL_STORE;
        if (event->kind == CL_RESIZE) { // P11
            // A workload that begins by emptying its pools has no use for what was in them.
            const bool empties =
                !has_stored && (event->flags != CL_RESIZED || within_pool(event->offset) == 0);
            with_old_contents &= ~(empties ? pool_bit(pool_of(event->offset)) : 0);
            const bool starts_anew = empties && with_old_contents == 0;
            exists = exists && !starts_anew;
            model.crash_before(Moment::of(*event));
            examine(event->index);
            model.truncate(event->offset);
            timeline_.resize(*event);
            oracle_.restore_workers();
            exists = timeline_.own().image.existing() != 0;
            if (starts_anew)
                pool_created();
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
