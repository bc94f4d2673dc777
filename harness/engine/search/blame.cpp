#include "blame.hpp"

#include <algorithm>

#include "state_id.hpp"

namespace crashline
{

namespace
{

constexpr unsigned ANALYSES_MAX = 1000;
constexpr unsigned ANALYSES_PER_POINT_MAX = 32;
// Each is waited for, if only briefly.
constexpr unsigned HANGS_WHILE_SHRINKING_MAX = 6;
constexpr unsigned CONFIRMING_RUNS = 2;

Hash context_key(const CrashPoint &point, Verdict verdict)
{
    return salt('v', static_cast<uint64_t>(verdict)) + salt('r', point.outer != nullptr);
}

Hash stacks_key(char kind, const std::vector<StoreNote> &stores)
{
    std::set<uint64_t> stacks;
    for (const StoreNote &note : stores)
        stacks.insert(2ULL * note.stack + note.tears_sector);
    Hash key = 0;
    for (const uint64_t stack : stacks)
        key += salt(kind, stack);
    return key;
}

bool has_returned(const CrashPoint &point, const Expectation &expected, const StoreNote &lost)
{
    return !point.outer && lost.store < expected.quiet_at;
}

} // namespace

const StoreNote *Cause::lost_culprit() const
{
    const std::vector<StoreNote> &lost = levels.back().lost;
    return shape == Shape::IN_ORDER || lost.empty() ? nullptr : &lost.front();
}

Hash Blame::culprit_key(const CrashPoint &point, Verdict verdict, const StoreNote &lost) const
{
    const bool returned =
        verdict == Verdict::WRONG_OUTPUT && has_returned(point, judge_.expectation(point), lost);
    return context_key(point, verdict) + salt('c', lost.stack) + salt('d', returned) +
           salt('t', lost.tears_sector);
}

void Blame::begin_pass()
{
    earlier_causes_ = causes_of_all_passes();
    unanalysed_earlier_ = unanalysed();
    causes_.clear();
    explained_.clear();
    failing_points_.clear();
    flaky_.reset();
    analyses_ = hangs_ = 0;
    unanalysed_ = 0;
}

// A pass that skips crash points may meet an image that went bad at one of those.
bool Blame::is_superseded(const Cause &earlier) const
{
    if (earlier.verdict == Verdict::FLAKY)
        return flaky_.has_value();
    const auto point = failing_points_.find(earlier.events);
    return explained_.contains(earlier.key) ||
           (point != failing_points_.end() &&
            (point->second || earlier.shape == Shape::ALREADY_BAD));
}

std::vector<Cause> Blame::causes_of_all_passes() const
{
    std::vector<Cause> all = causes_;
    std::map<size_t, size_t> new_numbers;
    for (size_t i = 0; i < earlier_causes_.size(); i++) {
        const Cause &cause = earlier_causes_[i];
        if (cause.continues ? !new_numbers.contains(*cause.continues) : is_superseded(cause))
            continue;
        new_numbers[i] = all.size();
        all.push_back(cause);
        if (cause.continues)
            all.back().continues = new_numbers[*cause.continues];
    }
    return all;
}

// A state is put down to a known cause if it loses a store from the same place as that cause does,
// or if it loses and keeps stores from the same places as a state already analysed. Another bug
// that it shows as well will show in some state without that loss.
size_t Blame::consider(const Crash &crash, OutcomeId outcome, Context &context)
{
    const CrashPoint &point = *crash.point;
    const Verdict verdict = judge_(point, outcome);
    const std::vector<StoreNote> lost = stores_in(crash, false);
    if (!point.outer)
        failing_points_[point.events] = context.is_exhaustive;
    auto known = explained_.end();
    for (auto note = lost.begin(); note != lost.end() && known == explained_.end(); ++note)
        known = explained_.find(culprit_key(point, verdict, *note));
    Hash pattern = 0;
    if (known == explained_.end()) {
        const bool quiet = oracle_.observes() && judge_.expectation(point).in_flight == 0;
        pattern = context_key(point, verdict) + stacks_key('l', lost) +
                  stacks_key('k', stores_in(crash, true)) + salt('q', quiet) +
                  salt('b', point.before.stack) + salt('u', point.last_durable.stack);
        known = explained_.find(pattern);
    }

    size_t cause = 0;
    if (known != explained_.end()) {
        cause = known->second;
    } else if (analyses_ >= ANALYSES_MAX || context.analyses >= ANALYSES_PER_POINT_MAX) {
        cause = causes_.size() - 1;
        unanalysed_++;
    } else {
        analyses_++;
        context.analyses++;
        cause = explained_[pattern] = analyse(crash, outcome, context);
    }
    count(cause, crash, outcome, lost.empty());
    return cause;
}

void Blame::count(size_t number, const Crash &crash, OutcomeId outcome, bool loses_nothing)
{
    Cause &cause = causes_[number];
    const bool in_recovery = crash.point->outer != nullptr;
    cause.failing_states++;
    if (loses_nothing && crash.point->is_at_end() && !in_recovery)
        cause.fails_without_crash = true;
    const StoreNote *culprit = cause.lost_culprit();
    if (!culprit || (cause.levels.size() > 1) != in_recovery)
        return;
    culprits_.at(in_recovery).insert(culprit->stack);
    if (oracle_.outcome(outcome).status == HUNG &&
        hang_culprits_.at(in_recovery).insert(culprit->stack).second)
        has_new_hang_culprits_ = true;
}

bool Blame::take_new_hang_culprits()
{
    if (has_new_hang_culprits_)
        hangs_ = 0;
    return std::exchange(has_new_hang_culprits_, false);
}

Shrunk Blame::shrink_within_budget(const Crash &crash, Verdict verdict, const Excuse &excuse)
{
    return shrink(crash, [&](const Crash &other) {
        const bool is_known = oracle_.look_up(other).outcome != NO_OUTCOME;
        if (!is_known && hangs_ >= HANGS_WHILE_SHRINKING_MAX)
            return false;
        const uint64_t runs = oracle_.runs();
        const OutcomeId outcome = oracle_.answer_now(other);
        hangs_ += oracle_.runs() > runs && oracle_.outcome(outcome).status == HUNG;
        return judge_(*crash.point, outcome) == verdict &&
               !excuse.covers(other, oracle_.outcome(outcome));
    });
}

std::optional<size_t> Blame::continued_cause(const Shrunk &shrunk, Verdict verdict,
                                             const Context &context) const
{
    if (shrunk.shape != Shape::ALREADY_BAD || !context.previous)
        return std::nullopt;
    const CrashPoint &point = *shrunk.crash.point;
    const Cause &previous = causes_[*context.previous];
    const bool returned = verdict == Verdict::WRONG_OUTPUT && !point.outer &&
                          judge_.expectation(point).in_flight == 0;
    if (returned && !previous.after_return)
        return std::nullopt;
    return previous.continues.value_or(*context.previous);
}

// With no time left to shrink it, such a state would be put down to whichever store came last.
std::optional<size_t> Blame::hang_from_kept_store(const Crash &crash) const
{
    const std::vector<StoreNote> kept = stores_in(crash, true);
    for (size_t number = causes_.size(); number-- > 0;) {
        const Cause &cause = causes_[number];
        if (cause.status == HUNG && cause.shape == Shape::IN_ORDER && cause.survivor &&
            (cause.levels.size() > 1) == (crash.point->outer != nullptr) &&
            std::ranges::count(kept, cause.survivor->stack, &StoreNote::stack) > 0)
            return number;
    }
    return std::nullopt;
}

size_t Blame::analyse(const Crash &crash, OutcomeId outcome, const Context &context)
{
    const CrashPoint &point = *crash.point;
    const Verdict verdict = judge_(point, outcome);
    if (verdict == Verdict::FLAKY)
        return flaky(crash, {});
    const Shrunk shrunk = shrink_within_budget(crash, verdict, context.excuse);
    if (oracle_.outcome(outcome).status == HUNG && hangs_ >= HANGS_WHILE_SHRINKING_MAX &&
        shrunk.shape == Shape::IN_ORDER)
        if (const auto known = hang_from_kept_store(crash))
            return *known;

    // A stretch of crash points that fail with nothing lost is one cause. The store that ends the
    // stretch is a cause too, so that a second bug that prolongs the stretch can be noticed.
    const std::optional<size_t> continues = continued_cause(shrunk, verdict, context);
    const bool loss_is_cause = shrunk.shape != Shape::IN_ORDER && !shrunk.lost.empty();
    if (continues && context.previous && !loss_is_cause &&
        !causes_[*context.previous].lost_culprit())
        return *context.previous;
    Hash key = context_key(point, verdict) +
               salt('s', shrunk.survivor ? shrunk.survivor->stack : point.last_durable.stack);
    if (loss_is_cause)
        key = culprit_key(point, verdict, shrunk.lost.front());
    const Hash own_key = key;
    if (continues)
        key += salt('p', *continues);
    if (const auto known = explained_.find(key); known != explained_.end())
        return known->second;

    // This only adds to the finding of a hang that has been given the whole timeout.
    const bool prolongs_hang = continues && !context.confirms_variants &&
                               causes_[*continues].status == HUNG &&
                               oracle_.outcome(oracle_.answer_now(shrunk.crash)).status == HUNG;
    const Run run = prolongs_hang ? Run{.status = HUNG, .stage = causes_[*continues].stage}
                                  : confirming_run(shrunk.crash, verdict, own_key);
    if (judge_(point, oracle_.intern(run)) != verdict)
        return flaky(shrunk.crash, run);
    Cause cause = describe(shrunk, verdict, run);
    cause.continues = continues;
    return explained_[key] = add_cause(std::move(cause), key);
}

// The last of a few fresh runs, or the first that does not give this verdict.
Run Blame::confirming_run(const Crash &crash, Verdict verdict, Hash key)
{
    const bool hangs = oracle_.outcome(oracle_.answer_now(crash)).status == HUNG;
    if (!hangs)
        key = crash.hash() + salt('g', crash.point->segment) + oracle_.progress(crash);
    if (const auto known = confirmed_.find(key); known != confirmed_.end())
        return known->second;
    Run run;
    for (unsigned i = 0; i < CONFIRMING_RUNS && run.status != HUNG; i++) {
        run = oracle_.run_patiently(crash);
        if (run.status != HUNG && hangs && oracle_.patience().has_presumed())
            throw SlowRun();
        if (judge_(*crash.point, oracle_.intern(run)) != verdict)
            return run;
    }
    return confirmed_[key] = run;
}

size_t Blame::add_cause(Cause cause, Hash key)
{
    cause.key = key;
    causes_.push_back(std::move(cause));
    causes_ever_found_++;
    return causes_.size() - 1;
}

size_t Blame::flaky(const Crash &crash, const Run &run)
{
    if (!flaky_)
        flaky_ = add_cause(describe({.crash = crash}, Verdict::FLAKY, run), 0);
    return flaky_.value();
}

Cause Blame::describe(const Shrunk &shrunk, Verdict verdict, const Run &run)
{
    const CrashPoint &point = *shrunk.crash.point;
    timeline_.seek(timeline_.own(), point.position);
    Cause cause{
        .id = id_of(shrunk.crash, trace_, [&](uint64_t offset) { return timeline_.line(offset); }),
        .verdict = verdict,
        .shape = shrunk.shape,
        .levels = {{point.before, shrunk.lost}},
        .survivor = shrunk.survivor,
        .last_durable = point.last_durable,
        .status = run.status,
        .stage = run.stage,
        .output = run.output,
        .segment = point.segment,
        .events = point.events};
    for (const Crash *outer = point.outer; outer; outer = outer->point->outer)
        cause.levels.insert(cause.levels.begin(), {outer->point->before, stores_in(*outer, false)});
    if (verdict != Verdict::WRONG_OUTPUT)
        return cause;

    const auto output = [&](OutcomeId id) -> std::optional<uint32_t> {
        if (id == NO_OUTCOME || oracle_.outcome(id).status != 0)
            return std::nullopt;
        return oracle_.outcome(id).output.number;
    };
    const Expectation &expected = judge_.expectation(point);
    cause.printed = output(oracle_.intern(run));
    cause.expected_before = output(expected.before);
    cause.expected_after = output(expected.after);
    if (expected.by_prefix && !point.outer) {
        cause.expected_before.reset();
        cause.expected_after = output(oracle_.answer_now({.point = &point}));
    }
    cause.operation = expected.operation;
    cause.marked = !expected.by_prefix;
    cause.after_return =
        expected.in_flight == 0 || (shrunk.shape != Shape::IN_ORDER && !shrunk.lost.empty() &&
                                    has_returned(point, expected, shrunk.lost.front()));
    return cause;
}

} // namespace crashline
