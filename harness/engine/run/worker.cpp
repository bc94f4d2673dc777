#include "worker.hpp"

#include <algorithm>
#include <bit>
#include <fcntl.h>

#include "workload_output.hpp"

namespace crashline
{

namespace
{

// Another program may open a pool during one run by chance, but not during so many in a row.
constexpr unsigned RUNS_THAT_OPEN_A_POOL_MAX = 3;
constexpr size_t CHEAP_WORDS_MAX = 16;
// Of 512 bytes each: no page, one page, and more than any pool has.
constexpr std::array<int64_t, 3> FALSE_BLOCK_COUNTS = {0, 8, 1LL << 40};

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
      own_folder_((shared.tree ? make_copied_images : make_mapped_images)(
          config_.files, shared, [this] { stop_runners(); }))
{
    for (const RunnerConfig &runner : config_.runners)
        runners_.push_back(make_runner(runner, folder_, shared_));
    RunnerConfig fresh = config_.runners.at(0);
    fresh.commands = {fresh.commands.back()};
    fresh_runner_ = make_runner(fresh, folder_, shared_);
}

void Worker::stop_runners()
{
    for (const auto &runner : runners_)
        runner->stop();
    fresh_runner_->stop();
}

void Worker::prepare(RunKind kind, double timeout_seconds)
{
    if (Runner &runner = runner_for(kind); !runner.is_ready())
        runner.start(timeout_seconds);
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

HoleReads Worker::reads_of_holes(const Crash &crash, PoolSet pools)
{
    if (pools == 0)
        return {};
    Cursor &cursor = folder_.cursor();
    const std::vector<Patch> undo = shared_.timeline.build(cursor, crash);
    HoleReads holes = shared_.watched.reads_of_holes(cursor.image, pools);
    Timeline::revert(cursor, undo);
    return holes;
}

bool Worker::has_read_address(const Crash &crash, const TrackedReads &tracking)
{
    if (tracking.reads.empty())
        return false;
    Cursor &cursor = folder_.cursor();
    const std::vector<Patch> undo = shared_.timeline.build(cursor, crash);
    const bool found = std::ranges::any_of(tracking.reads, [&](Read read) {
        return tracking.is_address(cursor.image.word(read.offset()));
    });
    Timeline::revert(cursor, undo);
    return found;
}

bool Worker::uses_block_count(const Crash &crash, RunRequest request, const Run &run)
{
    return std::ranges::any_of(FALSE_BLOCK_COUNTS, [&](int64_t count) {
        request.false_block_count = count;
        const Run other = run_once(crash, runner_for(RunKind::TRACKED), request, {});
        return other.status != run.status || other.output.out != run.output.out ||
               other.tracking.reads != run.tracking.reads;
    });
}

Run Worker::run(const Crash &crash, RunKind kind, const RunRequest &request,
                const ImageFolder::Alter &alter)
{
    Run run = run_once(crash, runner_for(kind), request, alter);
    TrackedReads &tracking = run.tracking;
    tracking.complete = tracking.complete && tracking.opens == run.opens;
    HoleReads holes = reads_of_holes(crash, tracking.holes_read | tracking.block_counts_read);
    // Python, Go and Rust load the block count in every stat, just to copy it. Where taking that
    // for a read would split the states into many classes, it is worth finding out.
    if (holes.deciding_words > CHEAP_WORDS_MAX &&
        (tracking.block_counts_read & ~tracking.holes_read) && tracking.complete &&
        !uses_block_count(crash, request, run))
        holes = reads_of_holes(crash, tracking.holes_read);
    tracking.may_include_address = has_read_address(crash, tracking);
    tracking.is_address = nullptr; // it is large, and many runs are kept at once
    tracking.reads.insert(tracking.reads.end(), holes.reads.begin(), holes.reads.end());
    return run;
}

void Worker::show_workload_output(const Crash &crash) const
{
    if (!shared_.workload_output.text.empty())
        File(config_.workload_output_path, O_WRONLY | O_CREAT | O_TRUNC, "a scratch file")
            .write_at(0, bytes_of(shared_.workload_output.before(crash)));
}

Run Worker::run_once(const Crash &crash, Runner &runner, const RunRequest &request,
                     const ImageFolder::Alter &alter)
{
    static const TrackedReads untracked;
    for (unsigned runs_that_opened_a_pool = 0;;) {
        if (!runner.is_ready())
            runner.start(std::max(request.timeout_seconds, request.start_seconds));
        folder_.begin_run(crash, alter, shared_.pages_to_punch);
        show_workload_output(crash);
        const double began = seconds_now();
        std::optional<Run> run = runner.run(request);
        const double seconds = seconds_now() - began;
        const Activity activity = folder_.end_run(run ? run->tracking : untracked);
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
        if (!alter && !request.false_block_count) {
            totals_.runs++;
            totals_.runs_without_fork += run && run->without_fork;
        }
        if (!run)
            continue;
        run->seconds = seconds;
        run->opens = activity.opens;
        run->opened_pools = activity.opened;
        for (const auto &[path, shown] : config_.shown_paths) {
            hide_path(run->output.out, path, shown);
            hide_path(run->output.err, path, shown);
        }
        return std::move(*run);
    }
}

} // namespace crashline
