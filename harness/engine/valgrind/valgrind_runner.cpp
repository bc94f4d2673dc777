// Runs the oracle under the Valgrind tool, which tracks its reads and can record its recovery.
#include "command_runner.hpp"
#include "image_folder.hpp"
#include "name_reads.hpp"
#include "tracker.hpp"

namespace crashline
{

namespace
{

// Moves a recovery's records from the real files to their ranges of the image. A change to a name
// or a size becomes a resize, which the search refuses.
class RecoveryFilter final : public RecordFilter
{
public:
    explicit RecoveryFilter(const Session &session)
        : files_(session->pools, session->pools + session->file_count)
    {
    }

    void take(const ThreadRecord &record, const Pass &pass) override
    {
        ThreadRecord moved = record;
        cl_record &head = moved.head;
        if (head.kind == CL_NEW_FILE || head.kind == CL_NEW_MODE)
            return;
        if (head.kind == CL_NAMES) {
            head.kind = CL_RESIZE;
        } else if (record.is_of_file() && !(head.kind == CL_SYNC && head.flags == CL_SYNC_ALL)) {
            if (pool_of(head.offset) >= files_.size()) // it has made a file beside the pools
                return;
            head.offset = files_[pool_of(head.offset)].image_start + within_pool(head.offset);
        }
        pass(moved);
    }
    [[nodiscard]] std::string path_of(uint32_t) const override { return ""; }

private:
    std::vector<cl_pool> files_;
};

class ValgrindRunner final : public CommandRunner
{
public:
    using CommandRunner::CommandRunner;

    [[nodiscard]] Abilities abilities() const override
    {
        return {.gives_reads = true, .gives_recovery = true};
    }
    void start(double timeout_seconds) override;
    std::optional<Run> run(const RunRequest &request) override;

private:
    // Valgrind has little room for brk, so the heap must come from mmap in large steps.
    [[nodiscard]] std::string huge_page_tunables() const override
    {
        return CommandRunner::huge_page_tunables() + ":glibc.malloc.top_pad=16777216";
    }
    std::optional<Run> record_run(const RunRequest &request);

    std::unique_ptr<Tracker> tracker_;
    std::optional<NameReads> name_reads_;
};

void ValgrindRunner::start(double timeout_seconds)
{
    if (!tracker_) {
        const uint32_t mode = (shared().records_recovery ? CL_MODE_RECORD : 0) |
                              (shared().on_disk ? CL_MODE_DISK : 0) |
                              (shared().tree ? CL_MODE_FILES : 0);
        if (shared().tree)
            name_reads_.emplace(*shared().tree);
        tracker_ =
            std::make_unique<Tracker>(config().scratch_path, mode, shared().largest_pool_bytes);
    }
    CommandRunner::start(timeout_seconds);
}

std::optional<Run> ValgrindRunner::record_run(const RunRequest &request)
{
    const Session &session = tracker_->session();
    auto events = std::make_shared<EventList>();
    RecoveryFilter filter(session);
    Collector collector(
        session, shared().recovery_stacks,
        [&](const Event &event, ThreadInfo) { events->add(event); },
        shared().tree ? &filter : nullptr);
    std::optional<Run> run = request_run(request, [&] {
        collector.drain();
        collector.recover_from_death();
    });
    session->recording = 0;
    if (run)
        run->recovery = std::move(events);
    return run;
}

std::optional<Run> ValgrindRunner::run(const RunRequest &request)
{
    tracker_->catch_up(shared().watched);
    tracker_->begin_code_path();
    tracker_->session().follow(folder().image_paths());
    if (const FolderCopy *copy = folder().copy())
        tracker_->follow(*shared().tree, *copy, shared().records_recovery);
    tracker_->session().restart(shared().records_recovery);
    tracker_->session().tracking().false_block_count = request.false_block_count.value_or(-1);
    std::optional<Run> run = shared().records_recovery ? record_run(request) : request_run(request);
    TrackedReads tracked = tracker_->take_reads(shared().watched);
    if (name_reads_) {
        // A name decides which bytes are read, so it comes first.
        const std::vector<Read> reads = name_reads_->of(tracker_->session().tracking().lookups,
                                                        *folder().copy(), folder().cursor().image);
        tracked.reads.insert(tracked.reads.begin(), reads.begin(), reads.end());
    }
    if (run) {
        run->refusal = tracker_->session().refusal();
        run->tracking = std::move(tracked);
    }
    return run;
}

} // namespace

std::unique_ptr<Runner> make_valgrind_runner(const RunnerConfig &config, ImageFolder &folder,
                                             const SharedState &shared)
{
    return std::make_unique<ValgrindRunner>(config, folder, shared);
}

} // namespace crashline
