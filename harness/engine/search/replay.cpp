#include "replay.hpp"

#include "state_id.hpp"

namespace crashline
{

Replay::Replay(const Trace &trace, const std::string &image_path, OracleSettings settings,
               Heartbeat heartbeat)
    : trace_(trace), heartbeat_(std::move(heartbeat)), timeline_(image_path, trace.pools().size()),
      survey_(take_survey(trace_, timeline_, heartbeat_)),
      oracle_(std::move(settings), timeline_, std::move(survey_.watched),
              survey_.largest_pool_bytes, heartbeat_),
      judge_(oracle_), formatting_(survey_, oracle_, judge_),
      blame_(trace_, timeline_, oracle_, judge_)
{
    timeline_.locate(final_);
    final_.events = trace_.event_count();
    final_.operations_done = survey_.operations;
}

Run Replay::probe(bool tracked)
{
    return oracle_.probe({.point = &final_}, tracked);
}

bool Replay::samples_at_random(double seconds)
{
    return oracle_.samples_at_random({.point = &final_}, seconds);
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
    if (settings.output_rule) {
        judge_.use_rule(settings.output_rule, survey_.boundaries);
    } else if (oracle_.observes()) {
        judge_.expect(find_expectations(trace_, survey_.boundaries, timeline_, oracle_));
        oracle_.forgive_hangs();
        rewind();
    }
    const auto make_strategy = oracle_.tracks_reads() ? lazy_strategy : eager_strategy;
    search_trace(*make_strategy(settings.max_states, settings.seed), settings);

    const bool is_stopped = oracle_.stop() != Stop::NOT_STOPPED;
    const bool is_last_part = settings.part + 1 == settings.parts;
    stopped_while_formatting_ = !formatting_.is_over() && (is_stopped || is_last_part);
    if (is_stopped && blame_.causes().empty() && settings.scopes.empty())
        judge_final_image();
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

// One pass over the trace, from the initial image. After `rewind` there can be another, with
// another strategy: the oracle's answers and the causes carry over.
void Replay::search_trace(const Strategy &strategy, const SearchSettings &settings)
{
    SearchContext context{settings, strategy, timeline_, oracle_, judge_, blame_, coverage_};
    Search search(context, formatting_);
    size_t segment = 0;
    uint64_t operations_done = 0;
    const auto examine = [&](uint64_t events) {
        search.examine();
        oracle_.forget_journal();
        events_done_ = events;
    };
    // Returns whether it is time to examine.
    const auto add = [&](CrashPoint &&point) {
        const Scope scope =
            segment < settings.scopes.size() ? settings.scopes[segment] : Scope::ALL;
        const uint64_t part = point.events * settings.parts / (trace_.event_count() + 1);
        if (scope == Scope::SKIP || part > settings.part || timeline_.own().image.existing() == 0 ||
            point.events < survey_.pools_new_from.value_or(0))
            return false;
        point.segment = segment;
        point.operations_done = operations_done;
        if (scope == Scope::NOTHING_LOST)
            point.lines.clear();
        return part == settings.part ? search.add(std::move(point))
                                     : search.add_earlier(std::move(point));
    };
    CrashPoints points(settings.rules, timeline_, [&](CrashPoint &&point) {
        heartbeat_();
        const uint64_t events = point.events;
        if (add(std::move(point)) || timeline_.journal_is_long())
            examine(events);
    });

    EventReader reader(trace_);
    while (const Event *event = reader.next()) {
        if (event->index % 4096 == 0)
            heartbeat_();
        if (event->kind == CL_RESIZE) { // P11
            points.crash_before(Moment::of(*event));
            examine(event->index);
            points.take(*event);
            timeline_.resize(*event);
            oracle_.restore_workers();
        } else if (segment < survey_.boundaries.size() &&
                   survey_.boundaries[segment].event == event->index) {
            points.crash_before(Moment::of(*event));
            operations_done += !survey_.boundaries[segment++].begins;
        } else {
            points.take(*event);
        }
    }
    points.crash_before({.index = trace_.event_count()});
    examine(trace_.event_count());
}

} // namespace crashline
