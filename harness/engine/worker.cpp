#include "worker.hpp"

#include <algorithm>
#include <bit>

namespace crashline
{

namespace
{

// Another program may open a pool during one run by chance, but not during so many in a row.
constexpr unsigned RUNS_THAT_OPEN_A_POOL_MAX = 3;

// Each worker has another image, and no answer may depend on which one gave it.
void hide_path(std::string &text, const std::string &path, const std::string &shown)
{
    if (text.find(path) == std::string::npos)
        return;
    std::string result;
    size_t done = 0;
    for (size_t at = 0; (at = text.find(path, done)) != std::string::npos; done = at + path.size())
        result.append(text, done, at - done).append(shown);
    text = result.append(text, done);
}

} // namespace

Worker::Worker(WorkerConfig config, const SharedState &shared)
    : config_(std::move(config)), shared_(shared),
      folder_(config_.files, shared.timeline, [this] { stop_runners(); })
{
    for (const RunnerConfig &runner : config_.runners)
        runners_.push_back(make_runner(runner, folder_, shared_));
    RunnerConfig fresh = config_.runners.at(0);
    fresh.commands = {fresh.commands.back()};
    fresh_runner_ = make_runner(fresh, folder_, shared_);
}

// Their mounts would still show the old image files.
void Worker::stop_runners()
{
    for (const auto &runner : runners_)
        runner->stop();
    fresh_runner_->stop();
}

Runner &Worker::runner_for(RunKind kind) const
{
    if (kind != RunKind::TRACKED)
        return kind == RunKind::FRESH ? *fresh_runner_ : *runners_[0];
    const auto found = std::ranges::find_if(runners_, [&](const auto &runner) {
        const Runner::Abilities abilities = runner->abilities();
        return abilities.gives_reads && (abilities.gives_recovery || !shared_.records_recovery);
    });
    if (found == runners_.end())
        throw std::logic_error("no runner can track the oracle");
    return **found;
}

void Worker::complete_reads(const Crash &crash, Run &run)
{
    TrackedReads &tracked = run.tracking;
    tracked.complete = tracked.complete && tracked.opens == run.opens;
    if (tracked.holes_read != 0) {
        Cursor &cursor = folder_.cursor();
        const std::vector<Patch> undo = shared_.timeline.build(cursor, crash);
        shared_.watched.add_reads_of_holes(cursor.image, tracked.holes_read, tracked.reads);
        Timeline::revert(cursor, undo);
    }
}

Run Worker::run(const Crash &crash, RunKind kind, const RunRequest &request,
                const ImageFolder::Alter &alter)
{
    Runner &runner = runner_for(kind);
    for (unsigned runs_that_opened_a_pool = 0;;) {
        if (!runner.is_ready())
            runner.start(request.timeout_seconds);
        folder_.begin_run(crash, alter);
        const double began = seconds_now();
        std::optional<Run> run = runner.run(request);
        const double seconds = seconds_now() - began;
        const Activity activity = folder_.end_run();
        totals_.seconds += seconds;
        totals_.opened |= activity.opened;
        if (activity.opened_originals != 0) {
            if (++runs_that_opened_a_pool < RUNS_THAT_OPEN_A_POOL_MAX)
                continue;
            throw Error("the checker opens the pool " +
                        folder_.pool_paths()[std::countr_zero(activity.opened_originals)] +
                        " itself, and not its crash image. Give it the path {pool}, or allow the "
                        "private mounts that `crashline doctor` tests for. If it is another "
                        "program that keeps opening the pool, stop that program.");
        }
        if (!alter) {
            totals_.runs++;
            totals_.runs_without_fork += run && run->without_fork;
        }
        if (!run)
            continue;
        run->seconds = seconds;
        run->opens = activity.opens;
        run->opened_pools = activity.opened;
        complete_reads(crash, *run);
        for (const auto &[path, shown] : config_.shown_paths) {
            hide_path(run->output.out, path, shown);
            hide_path(run->output.err, path, shown);
        }
        return std::move(*run);
    }
}

} // namespace crashline
