#include "replay.hpp"

#include "state_id.hpp"

namespace crashline
{

namespace
{

constexpr uint64_t SMALL_POINT_STATES = 16;

} // namespace

Replay::Replay(const Trace &trace, const std::string &image_path, OracleSettings settings,
               Heartbeat heartbeat)
    : trace_(trace), heartbeat_(std::move(heartbeat)), timeline_(image_path, trace.pools().size()),
      survey_(take_survey(trace_, timeline_, heartbeat_)),
      oracle_(std::move(settings), timeline_, std::move(survey_.watched),
              survey_.largest_pool_bytes, heartbeat_),
      walk_(trace_, survey_, timeline_, oracle_, heartbeat_), judge_(oracle_),
      blame_(trace_, timeline_, oracle_, judge_),
      checksums_({trace_, survey_.initial_lines, heartbeat_})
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

void Replay::search(const SearchSettings &settings)
{
    if (settings.output_rule)
        judge_.use_rule(settings.output_rule, survey_.boundaries);
    if (settings.searches_in_levels()) {
        search_in_levels(settings);
    } else {
        search_points({Level::EXHAUSTIVE}, settings);
        if (!is_stopped())
            level_ = Level::POINTS;
    }
    sum_up();

    const bool is_last_part = settings.part + 1 == settings.parts;
    stopped_while_formatting_ = !formatting_is_over_ && (is_stopped() || is_last_part);
    if (is_stopped() && blame_.causes_of_all_passes().empty() && settings.scopes.empty())
        judge_final_image();
}

bool Replay::may_be_formatting(const CrashPoint &point) const
{
    return survey_.pools_new_from && point.operations_done == 0;
}

void Replay::list_point(const CrashPoint &point, bool is_site)
{
    coverage_.count_point(point);
    points_.add(point, is_site, may_be_formatting(point));
}

void Replay::list_points(const SearchSettings &settings)
{
    Sites sites;
    const auto add = [&](CrashPoint &&point, bool ours) {
        if (ours)
            list_point(point, sites.add(point));
        else if (may_be_formatting(point))
            points_.add_earlier(point);
        return false;
    };
    walk_.visit(settings, {add, [] { return true; }});
    points_.make_last_a_site();
}

void Replay::search_in_levels(const SearchSettings &settings)
{
    list_points(settings);
    if (coverage_.total_is_exact && coverage_.total <= settings.max_states) {
        timeline_.locate(final_);
        oracle_.weigh_tracking({.point = &final_}, coverage_.total.get_d());
    }
    // Without stacks, only trying every crash point is sure to reach each place in the code.
    const Level least = survey_.has_stacks ? Level::SITES : Level::POINTS;
    // A second recovery may read a range that the first has rejected.
    const bool seeks_checksums = oracle_.tracks_reads() && settings.depth == 1;
    std::vector<Pass> passes =
        passes_up_to(std::max(settings.level, least), points_.size(), seeks_checksums);
    if (settings.is_of_kernel)
        passes.insert(passes.begin(), {Level::NONE});
    bool last_needed_runs = true;
    for (Pass &pass : passes) {
        if (points_.all_reach(Level::EXHAUSTIVE) && level_ >= Level::POINTS)
            return;
        if (pass.enumerates_checksums && !can_become_exhaustive(settings))
            return;
        // Spreading the runs over the trace is not worth a walk if there seem to be none to make.
        if (pass.stride > 1 && !last_needed_runs)
            continue;
        // For the same reason, finishing the small crash points now may spare the later walks.
        pass.finishes_small_points = pass.level == Level::POINTS && !last_needed_runs &&
                                     &pass != &passes.back() && seeks_checksums;
        SearchSettings own = settings;
        if (&pass != &passes.back())
            own.depth = 1;
        own.completes_points = own.depth == settings.depth;
        const uint64_t runs = oracle_.runs();
        make_pass(pass, own);
        last_needed_runs = oracle_.runs() > runs || pass.level == Level::SITES;
        if (is_stopped())
            return;
        if (pass.stride == 1 && pass.level >= least)
            level_ = std::min(pass.level, Level::POINTS);
    }
}

// Whether enumerating the checksummed ranges can make the whole result exhaustive.
bool Replay::can_become_exhaustive(const SearchSettings &settings) const
{
    return points_.all_reach(Level::CHECKSUMS) &&
           checksums_.most_torn_contents() <=
               static_cast<double>(classes_per_point_max(settings.max_states));
}

std::unique_ptr<Strategy> Replay::strategy_for(const Pass &pass, const SearchSettings &settings)
{
    Select *const select = settings.is_of_kernel ? select_kernel_states : select_states;
    if (pass.level <= Level::SITES)
        return telling_strategy(oracle_.tracks_reads() ? eager_reserve(settings.max_states)
                                                       : settings.max_states,
                                settings.seed, select);
    if (pass.finishes_small_points)
        return lazy_strategy(std::min(settings.max_states, SMALL_POINT_STATES), settings.seed,
                             nullptr);
    if (pass.level == Level::POINTS)
        return eager_strategy(EXTREME_STATES, settings.seed);
    if (!oracle_.tracks_reads())
        return eager_strategy(settings.max_states, settings.seed, select);
    // The verdict is settled then, but the gate must still find what its baseline does not accept.
    const bool after_finding = !settings.past_findings && !blame_.causes_of_all_passes().empty();
    return lazy_strategy(settings.max_states, settings.seed,
                         pass.level == Level::CHECKSUMS ? &checksums_ : nullptr, after_finding);
}

// A pass begins again if one of its shortcuts proves wrong. The oracle's answers still stand.
void Replay::make_pass(const Pass &pass, const SearchSettings &settings)
{
    const Coverage before = coverage_;
    bool had_unlisted_output = false;
    for (bool is_first_try = true;; is_first_try = false, coverage_ = before) {
        try {
            prepare_references(pass, settings);
            // A pass that was broken off has not left the final image in the Timeline.
            if (!is_stopped() || !is_first_try)
                search_points(pass, settings);
            break;
        } catch (const UnlistedOutput &) {
            had_unlisted_output = needs_all_prefixes_ = true;
        } catch (const SetAsideLineWasRead &) {
            continue;
        }
    }
    // Time ran out with an output that may be wrong.
    if (had_unlisted_output && is_stopped() && blame_.causes_of_all_passes().empty())
        coverage_.undecided++;
}

void Replay::prepare_references(const Pass &pass, const SearchSettings &settings)
{
    if (!oracle_.observes() || judge_.has_rule())
        return;
    WantedReferences wanted = points_.references_for(pass, survey_.boundaries.size() + 1);
    wanted.all_prefixes = needs_all_prefixes_;
    if (wanted == references_)
        return;
    walk_.rewind();
    // A hang on a pool that is not formatted yet may be no finding.
    oracle_.patience().allow_presuming(settings.presumes_hangs && !survey_.pools_new_from);
    judge_.expect(find_expectations(trace_, survey_.boundaries, wanted, timeline_, oracle_));
    oracle_.forgive_hangs();
    references_ = std::move(wanted);
}

void Replay::search_points(const Pass &pass, const SearchSettings &settings)
{
    sought_ = pass.level;
    // An earlier pass has counted some of the same states.
    const uint64_t undecided = std::exchange(coverage_.undecided, 0);
    const uint64_t excused = std::exchange(coverage_.formatting_failures, 0);
    blame_.begin_pass();
    const std::unique_ptr<Strategy> strategy = strategy_for(pass, settings);
    SearchContext context{settings, *strategy, timeline_, oracle_,     judge_,
                          blame_,   coverage_, points_,   resumptions_};
    Formatting formatting(survey_, oracle_, judge_);
    Search search(context, formatting, std::min(pass.level, Level::POINTS));

    size_t next = 0;
    const std::set<size_t> failing_before = coverage_.failing_with_whole_sectors;
    const auto is_taken = [&](size_t number) {
        // With no failure to be blamed, a segment's first says all that is wanted.
        if (settings.searches_in_levels() && !settings.blames && pass.level > Level::POINTS &&
            failing_before.contains(points_.segment_of(number)))
            return false;
        return points_.is_in(pass, number) ||
               (!formatting.is_over() && points_.may_follow_formatting(number));
    };
    const auto add = [&](CrashPoint &&point, bool ours) {
        if (!ours && point.operations_done > 0)
            return search.add_earlier_end();
        if (!ours)
            return search.add_earlier(std::move(point));
        if (!settings.searches_in_levels())
            list_point(point, false);
        const size_t number = next++;
        return is_taken(number) &&
               (search.add(std::move(point), number) || search.waiting() >= pass.points_at_once());
    };
    const auto examine = [&] {
        const bool is_exhaustive = search.examine();
        // A search in one pass has the rest of its crash points still to count.
        return !settings.searches_in_levels() ||
               (!is_stopped() && (is_exhaustive || !pass.enumerates_checksums));
    };
    const auto skips_next = [&] { return next < points_.size() && !is_taken(next); };
    walk_.visit(settings, {add, examine, skips_next});

    coverage_.undecided = std::max(coverage_.undecided, undecided);
    coverage_.formatting_failures = std::max(coverage_.formatting_failures, excused);
    if (formatting.is_over() || !formatting_is_over_)
        formatting_may_include_use_ = formatting.may_include_use();
    formatting_is_over_ = formatting_is_over_ || formatting.is_over();
}

void Replay::sum_up()
{
    const bool is_rest_covered = coverage_.bounded_points == 0 && coverage_.undecided == 0;
    points_.add_to(coverage_);
    for (const Level level : {Level::CHECKSUMS, Level::EXHAUSTIVE})
        if (is_rest_covered && points_.all_reach(level))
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
