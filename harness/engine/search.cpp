#include "search.hpp"

#include <algorithm>

#include "selection.hpp"

namespace crashline
{

namespace
{

// None of these depends on the number of workers, so neither do the findings.
constexpr size_t POINTS_AT_ONCE = 256;
constexpr size_t LINES_AT_ONCE = 1 << 16;
constexpr size_t STATES_AT_ONCE = 2048;
constexpr size_t RUNS_PER_POINT_AT_ONCE = 64;
constexpr uint64_t SETS_PER_RUN = 16;
// A crash point with more states than the bound has made its case after this many failures.
constexpr uint64_t FAILURES_PER_LARGE_POINT = 32;

} // namespace

void Search::Footprint::add(const std::vector<Read> *more)
{
    everything = everything || !more;
    if (everything)
        return;
    for (Read read : *more) {
        uint8_t &bytes = known[read.word];
        read.bytes &= ~bytes;
        bytes |= read.bytes;
        if (read.bytes != 0)
            reads.push_back(read);
    }
}

bool Search::add(CrashPoint &&point)
{
    weight_ += point.overlay.size();
    for (const LineRef &line : point.lines)
        weight_ += 1 + (line.use_count() <= 2 ? line->count() / 16 : 0);
    sites_.push_back({.point = std::move(point)});
    return sites_.size() >= POINTS_AT_ONCE || weight_ >= LINES_AT_ONCE;
}

void Search::examine()
{
    if (campaign_.oracle.stop() == Stop::NOT_STOPPED) {
        if (campaign_.oracle.tracks_reads()) {
            search_lazily();
        } else {
            std::vector<Site *> all;
            all.reserve(sites_.size());
            for (Site &site : sites_)
                all.push_back(&site);
            search_eagerly(all, campaign_.settings.max_states);
        }
    }
    for (Site &site : sites_)
        conclude(site);
    sites_.clear();
    weight_ = 0;
}

bool Search::note(Site &site, const Crash &crash, OutcomeId outcome)
{
    const Verdict verdict = campaign_.judge(site.point, outcome);
    campaign_.coverage.undecided += verdict == Verdict::UNDECIDED;
    if (is_failure(verdict))
        site.failures.emplace_back(crash, outcome);
    else if (forming_ && !site.passing)
        site.passing = crash;
    return verdict == Verdict::PASS;
}

void Search::search_eagerly(const std::vector<Site *> &sites, uint64_t limit)
{
    Oracle &oracle = campaign_.oracle;
    std::vector<Crash> crashes;
    std::vector<size_t> owners;
    std::vector<uint64_t> answered(sites.size());
    size_t choices = 0;
    const auto ask = [&] {
        const std::vector<OutcomeId> outcomes = oracle.answer(crashes);
        for (size_t i = 0; i < crashes.size(); i++) {
            if (outcomes[i] == NO_OUTCOME)
                continue;
            answered[owners[i]]++;
            const Hash key =
                crashes[i].hash() + salt('g', crashes[i].point->segment) + salt('d', depth_);
            if (note(*sites[owners[i]], crashes[i], outcomes[i]) && depth_ > 1 &&
                oracle.stop() == Stop::NOT_STOPPED &&
                campaign_.recoveries_searched.insert(key).second)
                search_recovery(crashes[i], oracle.look_up(crashes[i]).recovery, nullptr);
        }
        crashes.clear();
        owners.clear();
        choices = 0;
        return oracle.stop() == Stop::NOT_STOPPED;
    };
    for (size_t i = 0; i < sites.size() && oracle.stop() == Stop::NOT_STOPPED; i++) {
        select_states(sites[i]->point, limit, campaign_.settings.seed, [&](Crash &&crash) {
            choices += crash.choices.size();
            crashes.push_back(std::move(crash));
            owners.push_back(i);
            return (crashes.size() < STATES_AT_ONCE && choices < 4 * LINES_AT_ONCE) || ask();
        });
    }
    ask();

    for (size_t i = 0; i < sites.size(); i++) {
        Site &site = *sites[i];
        if (site.covered < answered[i])
            site.covered = answered[i];
        site.exhaustive = site.point.complete() && site.point.state_count() == answered[i];
    }
    if (footprint_ && !sites.empty())
        footprint_->add(nullptr);
}

// Settles the open sets whose answer is known, and adds questions for some of the others.
void Search::advance(Exploration &exploration, std::vector<Oracle::Question> &questions,
                     std::unordered_set<Hash, HashHasher> &asked)
{
    Classes &classes = exploration.classes;
    std::vector<const Classes::Set *> waiting;
    while (!classes.open.empty() && waiting.size() < RUNS_PER_POINT_AT_ONCE &&
           exploration.failures_left > 0) {
        const Classes::Set *set = classes.open.front();
        classes.open.pop_front();
        Crash crash = classes.member(set);
        std::vector<Read> reads;
        const Oracle::Knowledge known = campaign_.oracle.look_up(crash, &reads);
        if (known.outcome == NO_OUTCOME) {
            waiting.push_back(set);
            if (exploration.runs_left > 0 && asked.insert(known.question).second) {
                exploration.runs_left--;
                questions.push_back({std::move(crash), known.track});
            }
            continue;
        }

        const std::vector<Read> *footprint = known.by_reads ? &reads : nullptr;
        Footprint deeper;
        if (!note(exploration.site, crash, known.outcome)) {
            exploration.failures_left--;
        } else if (depth_ > 1) {
            // A second recovery may read what the first did not, and that splits the class too.
            deeper.add(footprint);
            search_recovery(crash, known.recovery, &deeper);
            footprint = deeper.everything ? nullptr : &deeper.reads;
        }
        classes.settle(set, footprint);
        if (footprint_)
            footprint_->add(footprint);
    }
    classes.open.insert(classes.open.begin(), waiting.begin(), waiting.end());
}

void Search::search_lazily()
{
    // A point that may prove too large keeps a quarter of its runs for the most telling states.
    const uint64_t limit = campaign_.settings.max_states;
    const uint64_t reserve = limit / 4;
    std::deque<Exploration> explorations;
    for (Site &site : sites_) {
        const bool large = site.point.state_count() > limit;
        explorations.push_back({site, Classes(site.point, SETS_PER_RUN * limit),
                                large ? limit - reserve : UINT64_MAX,
                                large ? FAILURES_PER_LARGE_POINT : UINT64_MAX});
    }
    for (bool going = true; going;) {
        std::vector<Oracle::Question> questions;
        std::unordered_set<Hash, HashHasher> asked;
        for (Exploration &exploration : explorations)
            if (questions.size() < STATES_AT_ONCE)
                advance(exploration, questions, asked);
        going = !questions.empty() && campaign_.oracle.stop() == Stop::NOT_STOPPED;
        if (going)
            campaign_.oracle.ask(questions);
    }

    std::vector<Site *> bounded;
    for (Exploration &exploration : explorations) {
        Site &site = exploration.site;
        site.covered = exploration.classes.covered();
        site.exhaustive = exploration.classes.finish();
        if (!site.exhaustive && exploration.failures_left > 0 && reserve > 0)
            bounded.push_back(&site);
    }
    search_eagerly(bounded, reserve);
}

void Search::search_recovery(const Crash &crash, std::shared_ptr<const EventList> events,
                             Footprint *footprint)
{
    if (!events)
        events = campaign_.oracle.recovery_of(crash);
    bool stores = false;
    for (size_t i = 0; i < events->size(); i++) {
        stores = stores || (*events)[i].kind == CL_STORE;
        if ((*events)[i].kind == CL_RESIZE)
            throw Error("--depth cannot crash a recovery that resizes or replaces the pool. Use "
                        "--depth 1.");
    }
    if (!stores)
        return;
    campaign_.oracle.watch_too(*events);

    Timeline &timeline = campaign_.timeline;
    Branch branch(crash, [&](uint64_t offset) {
        timeline.seek(timeline.own(), crash.point->position);
        return timeline.line(offset);
    });
    Search inner(campaign_, depth_ - 1, footprint);
    Model model(campaign_.settings.rules, branch, [&](CrashPoint &&point) {
        point.outer = &crash;
        point.segment = crash.point->segment;
        point.operations_done = crash.point->operations_done;
        if (inner.add(std::move(point)))
            inner.examine();
    });
    size_t done = 0;
    for (; done < events->size(); done++) {
        const Event event = (*events)[done];
        if (campaign_.settings.referee && event.kind == CL_MARKER && event.flags == CL_MARK_END)
            break;
        model.apply(event);
    }
    model.crash_before({.index = done});
    inner.examine();
}

void Search::pool_created()
{
    forming_ = true;
    has_formed_ = false;
}

bool Search::is_still_forming(const Site &site)
{
    const Test passes = [&](const Crash &crash) {
        return !is_failure(campaign_.judge(site.point, campaign_.oracle.answer_now(crash)));
    };
    // An operation that has returned was owed a pool that recovers.
    if (site.point.operations_done > 0) {
        forming_ = false;
        last_forming_store_.reset();
    }
    if (forming_ && site.passing) {
        forming_ = false;
        stores_when_formed_ = site.point.stores;
        if (const auto store = first_store_needed(*site.passing, passes))
            last_forming_store_ = store->store;
    }
    if (!forming_ && !has_formed_ && site.covered > 0)
        has_formed_ = passes({.point = &site.point, .loses_the_rest = true});
    return forming_ && site.point.before.kind != 0;
}

void Search::conclude(Site &site)
{
    Coverage &coverage = campaign_.coverage;
    coverage.points++;
    coverage.recovery_points += site.point.outer != nullptr;
    coverage.bounded_points += !site.exhaustive;
    coverage.total += site.point.state_count();
    coverage.covered += site.covered;
    coverage.total_is_exact = coverage.total_is_exact && site.point.complete();
    if (!site.exhaustive)
        coverage.bounded_segments.insert(site.point.segment);
    if (is_still_forming(site)) {
        coverage.forming_failures += site.failures.size();
        return;
    }
    if (!site.failures.empty())
        coverage.failing_segments.insert(site.point.segment);
    if (!campaign_.settings.blames)
        return;

    Blame::Context context{.previous = std::exchange(previous_cause_, std::nullopt)};
    for (const auto &[crash, outcome] : site.failures) {
        context.while_forming = false;
        if (last_forming_store_ && site.point.stores == stores_when_formed_) {
            const std::vector<StoreNote> lost = stores_in(crash, false);
            context.while_forming = !lost.empty() && lost.front().store <= *last_forming_store_;
        }
        const size_t cause = campaign_.blame.consider(crash, outcome, context);
        if (!previous_cause_ || !context.while_forming)
            previous_cause_ = cause;
    }
}

} // namespace crashline
