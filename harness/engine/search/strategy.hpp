// A strategy chooses which states of some crash points to put to the oracle. It neither judges the
// answers nor explains failures: the Search that calls it does.
#pragma once

#include "oracle.hpp"
#include "selection.hpp"

namespace crashline
{

class Checksums;

// Each includes those before it. docs/search.md says what they mean.
enum class Level : uint8_t { NONE, SITES, POINTS, CHECKSUMS, EXHAUSTIVE };

// With nothing persisted that is not durable, and with everything.
constexpr uint64_t EXTREME_STATES = 2;
// At a crash point with more states than the bound, further failures would tell nothing new.
constexpr uint64_t FAILURES_PER_LARGE_POINT = 32;
// How many states a strategy hands the oracle at once. It does not depend on the number of workers,
// so neither do the findings.
constexpr size_t STATES_AT_ONCE = 2048;

// One crash point, and what has been found out about it. Its states point to it, so it cannot move.
struct PointResult {
    CrashPoint point;
    // If the point is too large to finish, a strategy may leave it after this many failures.
    uint64_t failures_wanted = FAILURES_PER_LARGE_POINT;

    // The OutcomeSink fills in these three.
    std::vector<std::pair<Crash, OutcomeId>> failures;
    std::optional<Crash> passing; // the first state that passed
    bool has_unsearched_recovery = false;

    // The strategy fills in these three. It never lowers what an earlier one has reached.
    mpz_class covered;
    bool exhaustive = false;
    bool complete_on_trust = false; // all states are covered, or are torn contents of a checksum
};

// The bytes that an outcome depends on, or nothing if it may depend on any.
using Reads = std::optional<std::vector<Read>>;

// Takes the oracle's answers from a strategy.
class OutcomeSink
{
public:
    OutcomeSink() = default;
    OutcomeSink(const OutcomeSink &) = delete;
    OutcomeSink &operator=(const OutcomeSink &) = delete;
    virtual ~OutcomeSink() = default;

    // Only asks, and takes nothing.
    [[nodiscard]] virtual bool passes(const PointResult &result, OutcomeId outcome) const = 0;
    // The outcome is that of this one state.
    virtual void add_state(PointResult &result, const Crash &crash, OutcomeId outcome) = 0;
    // The outcome is that of every state that agrees with this one in `reads`. Returns whether they
    // pass. If recovery is crashed too, `reads` gains what the second recovery read.
    virtual bool add_class(PointResult &result, const Crash &crash, const Oracle::Knowledge &known,
                           Reads &reads) = 0;
};

using PointResults = std::span<PointResult *const>;

// A strategy keeps nothing about a point between calls, so the same point may come to it, or to
// another strategy, again. The Oracle remembers its answers, and a second visit repeats no run.
class Strategy
{
public:
    Strategy() = default;
    Strategy(const Strategy &) = delete;
    Strategy &operator=(const Strategy &) = delete;
    virtual ~Strategy() = default;

    // Returns early if the oracle stops.
    virtual void search(PointResults results, Oracle &oracle, OutcomeSink &sink) const = 0;
};

// Tries each distinct image, or `max_states` of them at a point that has more.
std::unique_ptr<Strategy> eager_strategy(uint64_t max_states, uint64_t seed,
                                         Select *select = select_states);
// Tries the extreme states, and for each stack in flight its newest store alone and missing.
std::unique_ptr<Strategy> telling_strategy(uint64_t max_states, uint64_t seed, Select *select);
// Tries one image for each class that the oracle's reads tell apart, up to `max_states` at a point.
// With `checksums`, the torn contents that one rejects are a single class. `after_finding`, it
// spends little on a point that has more states than that.
std::unique_ptr<Strategy> lazy_strategy(uint64_t max_states, uint64_t seed, Checksums *checksums,
                                        bool after_finding = false);
// At a point that may prove too large, the lazy strategy keeps so many runs for the eager one.
constexpr uint64_t eager_reserve(uint64_t max_states)
{
    return max_states / 4;
}
// The lazy strategy cannot finish a crash point that has more classes than this.
constexpr uint64_t classes_per_point_max(uint64_t max_states)
{
    return 16 * max_states;
}

} // namespace crashline
