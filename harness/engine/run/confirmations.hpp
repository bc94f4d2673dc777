// Which tracked runs must be confirmed by a native one.
//
// Valgrind is slower than a CPU, knows fewer instructions and system calls, and gives every run the
// same addresses, so that a raw pointer kept in the pool still works. So a pass under Valgrind
// counts only if a native run has agreed with one that executed the same code.
#pragma once

#include <unordered_set>

#include "runner.hpp"

namespace crashline
{

class Confirmations
{
public:
    // Workers may call this at once, but not beside `note`.
    [[nodiscard]] bool can_spare(const Run &tracked) const
    {
        const TrackedReads &tracking = tracked.tracking;
        return !ever_disagreed_ && tracked.status == 0 && tracked.refusal.empty() &&
               tracking.complete && !tracking.may_include_address &&
               confirmed_.contains(tracking.path);
    }

    // Takes the run whose answer stands for each tracked one.
    void note(const Run &run)
    {
        if (run.differs_natively)
            ever_disagreed_ = true;
        else if (run.status == 0 && run.tracking.complete && run.tracking.path != UNKNOWN_PATH)
            confirmed_.insert(run.tracking.path);
    }

private:
    std::unordered_set<CodePath> confirmed_;
    bool ever_disagreed_ = false;
};

} // namespace crashline
