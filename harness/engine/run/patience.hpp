// How long to wait for a run. One bug can hang on thousands of states, so once a run has used up
// the whole timeout, those that take far longer than any that finished are presumed to hang too.
// A finding rests only on a run that was given the whole timeout.
#pragma once

#include <mutex>
#include <set>

#include "runner.hpp"

namespace crashline
{

class Worker;

// A run that was presumed to hang was only slow. The search must begin again, presuming nothing.
struct SlowRun : std::runtime_error {
    SlowRun() : std::runtime_error("a slow run was taken for a hang") {}
};

class Patience
{
public:
    // Only between runs. Returns whether it was allowed before.
    bool allow_presuming(bool allowed) { return std::exchange(may_presume_, allowed); }

    [[nodiscard]] double seconds_for(const Worker &worker, bool tracked, double timeout) const
    {
        const std::scoped_lock lock(mutex_);
        if (!may_presume_ || !(has_hung_ || after_tracked_hang_.contains(&worker)))
            return timeout;
        // The first tracked runs are far slower than the rest. A native run follows a tracked hang.
        const double usual = tracked ? tracked_seconds_ / std::max(1U, tracked_runs_) : slowest_;
        return std::clamp(USUAL_TIMES * usual, timeout / SHARE_OF_TIMEOUT, timeout);
    }

    void note(const Worker &worker, bool tracked, const Run &run, bool presumed)
    {
        const std::scoped_lock lock(mutex_);
        after_tracked_hang_.erase(&worker);
        if (tracked && run.status == HUNG) {
            after_tracked_hang_.insert(&worker);
        } else if (tracked) {
            tracked_seconds_ += run.seconds;
            tracked_runs_++;
        } else if (run.status != HUNG) {
            slowest_ = std::max(slowest_, run.seconds);
        }
        has_presumed_ = has_presumed_ || (presumed && run.status == HUNG);
        has_hung_ = has_hung_ || (may_presume_ && !tracked && run.status == HUNG);
    }

    // Only between runs. A presumed hang also answers for every image with the same reads so far,
    // so after one, any answer of HUNG may be presumed.
    [[nodiscard]] bool has_presumed() const { return has_presumed_; }

private:
    static constexpr double USUAL_TIMES = 4;
    static constexpr double SHARE_OF_TIMEOUT = 100;

    mutable std::mutex mutex_;
    bool may_presume_ = false;
    bool has_hung_ = false;
    std::set<const Worker *> after_tracked_hang_;
    double slowest_ = 0; // of the native runs that finished
    double tracked_seconds_ = 0;
    unsigned tracked_runs_ = 0;
    bool has_presumed_ = false;
};

} // namespace crashline
