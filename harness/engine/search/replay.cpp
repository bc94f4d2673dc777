#include "replay.hpp"

#include "state_id.hpp"

namespace crashline
{

namespace
{

// Enumerating a checksummed range stops at the first crash point that proves too large.
constexpr size_t POINTS_AT_ONCE_AFTER_CHECKSUMS = 16;
// Before the level CHECKSUMS a crash point takes few runs, and findings should show soon.
constexpr size_t POINTS_AT_ONCE_EARLY = 64;

} // namespace

Replay::Replay(const Trace &trace, const std::string &image_path, OracleSettings settings,
               Heartbeat heartbeat)
    : trace_(trace), heartbeat_(std::move(heartbeat)), timeline_(image_path, trace.pools().size()),
      survey_(take_survey(trace_, timeline_, heartbeat_)),
      oracle_(std::move(settings), timeline_, std::move(survey_.watched),
              survey_.largest_pool_bytes, heartbeat_),
      judge_(oracle_), blame_(trace_, timeline_, oracle_, judge_),
      checksums_(survey_.returning_values)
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

Replay::Progress Replay::progress() const
{
    Progress progress{pass_.level};
    for (const PointCoverage &point : points_) {
        if (pass_.level != Level::SITES || point.is_site) {
            progress.points++;
            progress.points_left += point.level < pass_.level;
        }
    }
    return progress;
}

void Replay::rewind()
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

// It leaves the final image in the Timeline, even if the visitor stops early.
void Replay::walk(const SearchSettings &settings, const Visitor &visitor)
{
    rewind();
    size_t segment = 0;
    uint64_t operations_done = 0;
    bool goes_on = true;
    const auto examine = [&] {
        goes_on = goes_on && visitor.examine();
        oracle_.forget_journal();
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
        return visitor.add(std::move(point), part == settings.part);
    };
    CrashPoints points(settings.rules, timeline_, [&](CrashPoint &&point) {
        heartbeat_();
        if (goes_on && (add(std::move(point)) || timeline_.journal_is_long()))
            examine();
    });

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

bool Replay::may_be_formatting(const CrashPoint &point) const
{
    return survey_.pools_new_from && point.operations_done == 0;
}

PointCoverage &Replay::list_point(const CrashPoint &point)
{
    coverage_.count_point(point);
    return points_.emplace_back(PointCoverage{.events = point.events,
                                              .segment = point.segment,
                                              .may_be_formatting = may_be_formatting(point)});
}

void Replay::list_points(const SearchSettings &settings)
{
    Sites sites;
    const auto add = [&](CrashPoint &&point, bool ours) {
        if (ours)
            list_point(point).is_site = sites.add(point);
        else if (may_be_formatting(point))
            earlier_points_.emplace_back(point.segment, point.events);
        return false;
    };
    walk(settings, {add, [] { return true; }});
    // Damage that lasts shows at the last point, wherever it was done.
    if (!points_.empty())
        points_.back().is_site = true;
    points_are_listed_ = true;
}

void Replay::search(const SearchSettings &settings)
{
    if (settings.output_rule) {
        // A campaign's traces are short and have no time limit, so they go straight to the end.
        judge_.use_rule(settings.output_rule, survey_.boundaries);
        make_pass({Level::EXHAUSTIVE}, settings);
        if (oracle_.stop() == Stop::NOT_STOPPED)
            level_ = Level::POINTS;
    } else {
        search_in_levels(settings);
    }
    sum_up();

    const bool is_stopped = oracle_.stop() != Stop::NOT_STOPPED;
    const bool is_last_part = settings.part + 1 == settings.parts;
    stopped_while_formatting_ = !formatting_is_over_ && (is_stopped || is_last_part);
    if (is_stopped && blame_.causes_of_all_passes().empty() && settings.scopes.empty())
        judge_final_image();
}

void Replay::search_in_levels(const SearchSettings &settings)
{
    list_points(settings);
    // A second recovery may read a range that the first has rejected.
    const bool seeks_checksums = oracle_.tracks_reads() && settings.depth == 1;
    const std::vector<Pass> passes = passes_up_to(settings.level, points_.size(), seeks_checksums);
    for (const Pass &pass : passes) {
        if (!is_worth_making(pass, settings))
            return;
        SearchSettings own = settings;
        if (&pass != &passes.back())
            own.depth = 1;
        own.completes_points = own.depth == settings.depth;
        make_pass(pass, own);
        if (oracle_.stop() != Stop::NOT_STOPPED)
            return;
        if (pass.level == Level::SITES || pass.takes_all())
            level_ = std::min(pass.level, Level::POINTS);
    }
}

bool Replay::all_points_reach(Level level) const
{
    return std::ranges::all_of(points_,
                               [&](const PointCoverage &point) { return point.level >= level; });
}

// Checksummed ranges are enumerated only if that can make the whole result exhaustive.
bool Replay::is_worth_making(const Pass &pass, const SearchSettings &settings) const
{
    if (pass.level != Level::EXHAUSTIVE || pass_.level != Level::CHECKSUMS)
        return true;
    return !all_points_reach(Level::EXHAUSTIVE) && all_points_reach(Level::CHECKSUMS) &&
           checksums_.most_torn_contents() <=
               static_cast<double>(classes_per_point_max(settings.max_states));
}

std::unique_ptr<Strategy> Replay::strategy_for(const Pass &pass, const SearchSettings &settings)
{
    if (pass.level == Level::SITES)
        return telling_strategy(settings.max_states, settings.seed);
    if (pass.level == Level::POINTS)
        return eager_strategy(EXTREME_STATES, settings.seed);
    if (!oracle_.tracks_reads())
        return eager_strategy(settings.max_states, settings.seed);
    return lazy_strategy(settings.max_states, settings.seed,
                         pass.level == Level::CHECKSUMS ? &checksums_ : nullptr);
}

void Replay::make_pass(const Pass &pass, const SearchSettings &settings)
{
    const Coverage before = coverage_;
    try {
        prepare_references(pass);
        if (!points_are_listed_ || oracle_.stop() == Stop::NOT_STOPPED)
            search_points(pass, settings);
    } catch (const UnlistedOutput &) {
        coverage_ = before;
        needs_all_prefixes_ = true;
        make_pass(pass, settings);
        // Time ran out with an output that may be wrong.
        if (oracle_.stop() != Stop::NOT_STOPPED && blame_.causes_of_all_passes().empty())
            coverage_.undecided++;
    }
}

void Replay::prepare_references(const Pass &pass)
{
    if (!points_are_listed_ || !oracle_.observes())
        return;
    WantedReferences wanted{.segments = std::vector<bool>(survey_.boundaries.size() + 1),
                            .all_prefixes = needs_all_prefixes_};
    const auto want = [&](size_t segment, uint64_t events) {
        wanted.segments[segment] = true;
        if (segment == 0)
            wanted.prefixes.insert(events);
    };
    wanted.segments.back() = true;
    for (const auto &[segment, events] : earlier_points_)
        want(segment, events);
    for (size_t i = 0; i < points_.size(); i++) {
        // What is durable at a crash point is mostly what had been stored by the one before.
        const PointCoverage &previous = points_[i == 0 ? 0 : i - 1];
        if (pass.takes(i, points_[i]) || previous.may_be_formatting) {
            want(points_[i].segment, points_[i].events);
            if (points_[i].segment == 0)
                want(0, previous.events);
        }
    }
    if (wanted == references_)
        return;
    rewind();
    oracle_.patience().allow_presuming(false);
    judge_.expect(find_expectations(trace_, survey_.boundaries, wanted, timeline_, oracle_));
    oracle_.forgive_hangs();
    references_ = std::move(wanted);
}

void Replay::search_points(const Pass &pass, const SearchSettings &settings)
{
    const bool follows_checksums =
        std::exchange(pass_, pass).level == Level::CHECKSUMS && pass.level == Level::EXHAUSTIVE;
    // An earlier pass has counted some of the same states.
    const uint64_t undecided = std::exchange(coverage_.undecided, 0);
    const uint64_t excused = std::exchange(coverage_.formatting_failures, 0);
    blame_.begin_pass();
    const std::unique_ptr<Strategy> strategy = strategy_for(pass, settings);
    SearchContext context{settings, *strategy, timeline_, oracle_,
                          judge_,   blame_,    coverage_, resumptions_};
    Formatting formatting(survey_, oracle_, judge_);
    Search search(context, formatting, std::min(pass.level, Level::POINTS));

    size_t number = 0;
    const auto add = [&](CrashPoint &&point, bool ours) {
        if (!ours && point.operations_done > 0)
            return search.add_earlier_end();
        if (!ours)
            return search.add_earlier(std::move(point));
        PointCoverage &listed = points_are_listed_ ? points_.at(number) : list_point(point);
        // Formatting can be followed only from each crash point to the next.
        const bool follows_formatting =
            !formatting.is_over() && points_[number == 0 ? 0 : number - 1].may_be_formatting;
        if (!pass.takes(number++, listed) && !follows_formatting)
            return false;
        return search.add(std::move(point), &listed) ||
               (pass.level <= Level::POINTS && search.waiting() >= POINTS_AT_ONCE_EARLY) ||
               (follows_checksums && search.waiting() >= POINTS_AT_ONCE_AFTER_CHECKSUMS);
    };
    const auto examine = [&] {
        const bool is_exhaustive = search.examine();
        return !points_are_listed_ ||
               (oracle_.stop() == Stop::NOT_STOPPED && (is_exhaustive || !follows_checksums));
    };
    walk(settings, {add, examine});

    coverage_.undecided = std::max(coverage_.undecided, undecided);
    coverage_.formatting_failures = std::max(coverage_.formatting_failures, excused);
    if (formatting.is_over() || !formatting_is_over_)
        formatting_may_include_use_ = formatting.may_include_use();
    formatting_is_over_ = formatting_is_over_ || formatting.is_over();
}

void Replay::sum_up()
{
    const bool is_rest_covered = coverage_.bounded_points == 0 && coverage_.undecided == 0;
    for (const PointCoverage &point : points_)
        coverage_.count_covered(point.segment, point.covered, point.level == Level::EXHAUSTIVE);
    for (const Level level : {Level::CHECKSUMS, Level::EXHAUSTIVE})
        if (is_rest_covered && all_points_reach(level))
            level_ = level;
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

} // namespace crashline
