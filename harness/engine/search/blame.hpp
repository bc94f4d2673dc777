// Turns failing states into causes: few, each shrunk and confirmed by a fresh run.
#pragma once

#include "formatting.hpp"
#include "judge.hpp"
#include "shrink.hpp"

namespace crashline
{

struct Cause {
    // One crash. The first is in the workload, and each further one in the recovery from the last.
    struct Level {
        Moment before;
        std::vector<StoreNote> lost;
    };

    std::string id;
    Verdict verdict = Verdict::FAILED;
    Shape shape = Shape::ALREADY_BAD;
    std::vector<Level> levels;
    std::optional<StoreNote> survivor;
    Moment last_durable;
    int status = 0;
    uint32_t stage = 0; // that gave the status
    Output output;
    size_t segment = 0;
    std::optional<uint32_t> printed, expected_before, expected_after; // numbers of outputs
    std::string operation;
    bool marked = false;       // operations say what should have been printed
    bool after_return = false; // what is lost belongs to no operation in flight
    uint64_t failing_states = 0;
    // An earlier cause, if the durable stores alone have failed at every crash point since that
    // one.
    std::optional<size_t> continues;
    bool fails_without_crash = false; // one of its states is the final image, with nothing lost
    Hash key = 0;                     // the same in each pass that finds it
    uint64_t events = 0;              // of its crash point

    // The first store whose loss makes the state fail, if the loss of any does.
    [[nodiscard]] const StoreNote *lost_culprit() const;
};

// The stacks of stores, by their number in the trace or in the table of recovery's stacks.
using StackSet = std::set<uint32_t>;

class Blame
{
public:
    Blame(const Trace &trace, Timeline &timeline, Oracle &oracle, const StateJudge &judge)
        : trace_(trace), timeline_(timeline), oracle_(oracle), judge_(judge)
    {
    }

    struct Context {
        // The cause of a failure at the previous crash point, which may just have carried over.
        std::optional<size_t> previous;
        Excuse excuse;
        unsigned analyses = 0;          // at this crash point
        bool is_exhaustive = false;     // all of its failing states will be considered
        bool confirms_variants = false; // the gate judges each of a finding's by itself
    };
    // Counts the state towards a cause, old or new, and returns that cause.
    size_t consider(const Crash &crash, OutcomeId outcome, Context &context);

    // Each pass over the trace explains its failures afresh, since it sees more of them in order.
    void begin_pass();
    // Those of this pass, and those of earlier passes that this one has not explained better.
    [[nodiscard]] std::vector<Cause> causes_of_all_passes() const;
    [[nodiscard]] uint64_t causes_ever_found() const { return causes_ever_found_; }
    // Of this pass.
    [[nodiscard]] const std::vector<Cause> &causes() const { return causes_; }
    // Among the stores in flight at this point, those whose loss is known to make states fail.
    [[nodiscard]] const StackSet &culprits(const CrashPoint &point) const
    {
        return culprits_.at(point.outer != nullptr);
    }
    // Those of `culprits` whose loss has made the oracle hang.
    [[nodiscard]] const StackSet &hang_culprits(const CrashPoint &point) const
    {
        return hang_culprits_.at(point.outer != nullptr);
    }
    // Whether `hang_culprits` has grown since the last call. If so, shrinking may hang anew.
    bool take_new_hang_culprits();
    // Failing states that were counted towards another's cause for want of budget.
    [[nodiscard]] uint64_t unanalysed() const { return std::max(unanalysed_, unanalysed_earlier_); }

private:
    [[nodiscard]] Hash culprit_key(const CrashPoint &point, Verdict verdict,
                                   const StoreNote &lost) const;
    void count(size_t number, const Crash &crash, OutcomeId outcome, bool loses_nothing);
    [[nodiscard]] std::optional<size_t> continued_cause(const Shrunk &shrunk, Verdict verdict,
                                                        const Context &context) const;
    [[nodiscard]] std::optional<size_t> hang_from_kept_store(const Crash &crash) const;
    size_t analyse(const Crash &crash, OutcomeId outcome, const Context &context);
    Shrunk shrink_within_budget(const Crash &crash, Verdict verdict, const Excuse &excuse);
    Run confirming_run(const Crash &crash, Verdict verdict, Hash key);
    [[nodiscard]] bool is_superseded(const Cause &earlier) const;
    size_t add_cause(Cause cause, Hash key);
    Cause describe(const Shrunk &shrunk, Verdict verdict, const Run &run);
    size_t flaky(const Crash &crash, const Run &run);

    const Trace &trace_;
    Timeline &timeline_;
    Oracle &oracle_;
    const StateJudge &judge_;
    std::vector<Cause> causes_, earlier_causes_;
    uint64_t causes_ever_found_ = 0;
    std::map<uint64_t, bool> failing_points_; // in this pass, by events: Context::is_exhaustive
    std::unordered_map<Hash, Run, HashHasher> confirmed_; // by state, or for a hang by cause
    std::unordered_map<Hash, size_t, HashHasher> explained_;
    std::array<StackSet, 2> culprits_, hang_culprits_; // of the workload, then of recovery
    bool has_new_hang_culprits_ = false;
    std::optional<size_t> flaky_;
    unsigned analyses_ = 0;
    unsigned hangs_ = 0;
    uint64_t unanalysed_ = 0, unanalysed_earlier_ = 0;
};

} // namespace crashline
