// Turns failing states into causes: few, each shrunk and confirmed by a fresh run.
#pragma once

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
    Server::Output output;
    size_t segment = 0;
    std::optional<uint32_t> printed, expected_before, expected_after; // numbers of outputs
    std::string operation;
    bool marked = false;       // operations say what should have been printed
    bool after_return = false; // what is lost belongs to no operation in flight
    bool while_forming = false;
    uint64_t failing_states = 0;
};

class Blame
{
public:
    Blame(const Trace &trace, Timeline &timeline, Oracle &oracle, const Judge &judge)
        : trace_(trace), timeline_(timeline), oracle_(oracle), judge_(judge)
    {
    }

    struct Context {
        // The cause of a failure at the previous crash point, which may just have carried over.
        std::optional<size_t> previous;
        bool while_forming = false; // see Search
        unsigned analyses = 0;      // at this crash point
    };
    // Counts the state towards a cause, old or new, and returns that cause.
    size_t consider(const Crash &crash, OutcomeId outcome, Context &context);

    [[nodiscard]] std::vector<Cause> &causes() { return causes_; }
    // Failing states that were counted towards another's cause for want of budget.
    [[nodiscard]] uint64_t unanalysed() const { return unanalysed_; }

private:
    [[nodiscard]] Hash culprit_key(const CrashPoint &point, Verdict verdict, const StoreNote &lost,
                                   const Context &context) const;
    size_t analyse(const Crash &crash, OutcomeId outcome, const Context &context);
    Shrunk shrink_within_budget(const Crash &crash, Verdict verdict);
    Cause describe(const Shrunk &shrunk, Verdict verdict, const Run &run);
    size_t flaky(const Crash &crash, const Run &run);

    const Trace &trace_;
    Timeline &timeline_;
    Oracle &oracle_;
    const Judge &judge_;
    std::vector<Cause> causes_;
    std::unordered_map<Hash, size_t, HashHasher> explained_;
    std::optional<size_t> flaky_;
    unsigned analyses_ = 0;
    unsigned hangs_ = 0;
    uint64_t unanalysed_ = 0;
};

} // namespace crashline
