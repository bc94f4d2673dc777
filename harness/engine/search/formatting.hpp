// A pool that the workload creates cannot recover until it has been formatted. This finds where
// formatting ends, and says which failures before that are not findings.
#pragma once

#include "judge.hpp"
#include "survey.hpp"

namespace crashline
{

// Which failures at one crash point are put down to formatting. By default, none.
struct Excuse {
    bool no_state_passes_yet = false;
    // Otherwise, those of states that lose this store or an earlier one.
    std::optional<uint64_t> last_formatting_store;
    // The signals, and HUNG, with which the oracle answers a blank pool. An oracle that dies in any
    // other way has recognised the pool and failed to recover it.
    std::set<int> deaths_on_blank;

    [[nodiscard]] bool covers(const Crash &crash, const Outcome &outcome) const;
};

class Formatting
{
public:
    Formatting(const Survey &survey, Oracle &oracle, const StateJudge &judge);

    // Takes the workload's crash points in order, each with a state that passed there, if any did.
    Excuse follow(const CrashPoint &point, const std::optional<Crash> &passing);

    // An operation has returned, in an earlier shard.
    void end() { stage_ = Stage::OVER; }

    // Whether no later crash point has an excuse.
    [[nodiscard]] bool is_over() const { return stage_ == Stage::OVER; }
    // Whether the workload may have used the pool before any state passed. A recovery that fails
    // on every open pool looks like that, so there is no pass.
    [[nodiscard]] bool may_include_use() const { return may_include_use_; }

private:
    enum class Stage : uint8_t {
        NO_STATE_PASSES,
        AWAITING_NEXT_STORE, // the formatting stores may still be flushed before the pool is used
        OVER,
    };

    [[nodiscard]] bool passes(const Crash &crash) const;
    [[nodiscard]] std::optional<uint64_t> last_store_needed(const Crash &passing) const;

    const Survey &survey_;
    Oracle &oracle_;
    const StateJudge &judge_;
    Stage stage_;
    Excuse excuse_;
    uint64_t stores_when_formatted_ = 0;
    bool may_include_use_ = false;
};

} // namespace crashline
