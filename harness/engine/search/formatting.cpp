#include "formatting.hpp"

#include <csignal>
#include <sys/wait.h>

#include "shrink.hpp"

namespace crashline
{

namespace
{

// Up to this many, each prefix of the stores in flight is tried. Past it they are bisected.
constexpr size_t PREFIXES_MAX = 64;
constexpr int SHELL_SIGNAL_BASE = 128;

// SIGABRT is left out: a checker may well refuse a pool with `assert`.
std::optional<int> death_of(const Outcome &outcome)
{
    const int status = outcome.status;
    if (status < 0)
        return status == HUNG ? std::optional(HUNG) : std::nullopt;
    const int signal =
        WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - SHELL_SIGNAL_BASE;
    if (signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE)
        return signal;
    return std::nullopt;
}

// Whether the stores up to this one, with which the pool first recovers, can only be formatting.
// That leaves changes to be checked, repeats no durable step, and ends by filling in a blank, as
// with a magic number. A store that overwrites data may instead be marking the pool as closed.
bool is_only_formatting(const Survey &survey, uint64_t last_store)
{
    return last_store < survey.last_changing_store && last_store < survey.first_repeating_store &&
           !survey.overwrites.at(last_store);
}

} // namespace

bool Excuse::covers(const Crash &crash, const Outcome &outcome) const
{
    if (const auto death = death_of(outcome); death && !deaths_on_blank.contains(*death))
        return false;
    if (no_state_passes_yet || !last_formatting_store)
        return no_state_passes_yet;
    const std::vector<StoreNote> lost = stores_in(crash, false);
    return !lost.empty() && lost.front().store <= *last_formatting_store;
}

Formatting::Formatting(const Survey &survey, Oracle &oracle, const StateJudge &judge)
    : survey_(survey), oracle_(oracle), judge_(judge),
      stage_(survey.pools_new_from ? Stage::NO_STATE_PASSES : Stage::OVER),
      excuse_{.no_state_passes_yet = true}
{
}

bool Formatting::passes(const Crash &crash) const
{
    return !is_failure(judge_(*crash.point, oracle_.answer_now(crash)));
}

// The end of the shortest prefix of the stores that passes, or nothing if the empty prefix does.
std::optional<uint64_t> Formatting::last_store_needed(const Crash &passing) const
{
    const CrashPoint &point = *passing.point;
    const std::optional<StoreNote> boundary =
        first_store_needed(passing, [&](const Crash &crash) { return passes(crash); });
    if (!boundary)
        return point.last_durable.kind == 0 ? std::nullopt
                                            : std::optional(point.last_durable.index);
    if (const auto kept = stores_in(passing, true); kept.size() <= PREFIXES_MAX)
        for (const StoreNote &note : kept)
            if (note.store < boundary->store && passes(until(passing, note.store)))
                return note.store;
    return boundary->store;
}

Excuse Formatting::follow(const CrashPoint &point, const std::optional<Crash> &passing)
{
    if (stage_ == Stage::NO_STATE_PASSES && point.last_durable.kind == 0) {
        const OutcomeId blank = oracle_.answer_now({.point = &point, .loses_the_rest = true});
        if (const auto death = death_of(oracle_.outcome(blank)))
            excuse_.deaths_on_blank.insert(*death);
    }
    if (stage_ == Stage::NO_STATE_PASSES && passing) {
        const Crash everything{.point = &point};
        stage_ = Stage::AWAITING_NEXT_STORE;
        stores_when_formatted_ = point.stores;
        excuse_.no_state_passes_yet = false;
        excuse_.last_formatting_store =
            last_store_needed(passes(everything) ? everything : *passing);
        if (const auto last = excuse_.last_formatting_store)
            may_include_use_ = !is_only_formatting(survey_, *last);
    }
    // An operation that has returned is owed a pool that recovers, and so is the end of the run.
    const bool is_in_use =
        stage_ == Stage::AWAITING_NEXT_STORE && point.stores > stores_when_formatted_;
    if (is_in_use || point.operations_done > 0 || point.is_at_end())
        stage_ = Stage::OVER;
    return is_over() ? Excuse{} : excuse_;
}

} // namespace crashline
