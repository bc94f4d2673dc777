// A way to run the oracle on a crash image. runner.cpp lists the implementations.
#pragma once

#include <memory>
#include <optional>

#include "protocol.h"
#include "reads.hpp"

namespace crashline
{

class FileTree;
class ImageFolder;
class StackTable;
struct WorkloadOutput;

using Command = std::vector<std::string>;

// Values of Run::status that are not wait statuses.
constexpr int HUNG = CL_HUNG;
constexpr int TWO_ANSWERS = -2;

// Thrown in a worker's thread once `SharedState::cancel` is readable.
struct Cancelled : std::exception {};

struct Output {
    std::string out, err;
    bool truncated = false; // standard output was longer than the limit
};

struct RunRequest {
    int64_t operations_done = 0;
    double timeout_seconds = 0;
    int64_t clock_shift_seconds = 0; // added to what time() returns in the oracle
    // For a runner that gives reads: what stat gives for an image, in place of the true count.
    std::optional<int64_t> false_block_count;
    double start_seconds = 0; // for the runner to start, if that is more than the timeout
};

// What a runner that gives reads saw of one run.
struct TrackedReads {
    std::vector<Read> reads; // of watched bytes, in order
    // Through mappings, by tracked processes. Nothing if they may have written to any page.
    std::optional<std::vector<uint64_t>> written_pages;
    PoolSet holes_read = 0;        // the run asked which pages of these pools are holes
    PoolSet block_counts_read = 0; // it loaded their block counts from the result of stat
    uint32_t opens = 0;            // of the image, by tracked processes
    bool complete = false;         // if not, the run may have read anything
    bool began_by_reading_everything = false;
    CodePath path = UNKNOWN_PATH;
    // Whether a pointer with that value could have led to memory in this run.
    std::function<bool(uint64_t)> is_address;
    bool may_include_address = false; // the worker finds out whether a word read holds one
};

struct Run {
    int status = 0;
    uint32_t stage = CL_STAGE_ORACLE; // that gave the status
    Output output;
    bool without_fork = false;
    uint32_t page_faults = 0, cpu_milliseconds = 0;
    std::string refusal; // why the runner could not give reads or recovery's events
    TrackedReads tracking;
    std::shared_ptr<const EventList> recovery;

    // The worker fills these in.
    double seconds = 0;
    uint32_t opens = 0; // of the image, by any process
    PoolSet opened_pools = 0;

    bool differs_natively = false; // a tracked run and a native one did not do the same
};

struct RunnerConfig {
    std::string kind;
    // Ways to start the oracle, fastest first. The last must suit any oracle, and must start it
    // anew for each run.
    std::vector<Command> commands;
    std::vector<std::string> environment;
    std::string scratch_path; // for a file of the runner's own
};

// What all workers and their runners share. The search changes none of it while they run.
struct SharedState {
    const Timeline &timeline;
    const WatchedBytes &watched;
    StackTable &recovery_stacks;
    const WorkloadOutput &workload_output;
    std::string stdin_path;
    std::vector<uint64_t> largest_pool_bytes;
    bool records_recovery, on_disk;
    int cancel;                   // a descriptor
    bool uses_huge_pages = false; // for the oracle's heap
    // If given, only these pages are made holes again, and others stay as a run has filled them.
    std::optional<std::vector<uint64_t>> pages_to_punch;
    const FileTree *tree = nullptr; // of a trace that has one
};

class Runner
{
public:
    struct Abilities {
        bool gives_reads = false;
        bool gives_recovery = false; // the stores, flushes and fences that the oracle made
    };

    Runner() = default;
    Runner(const Runner &) = delete;
    Runner &operator=(const Runner &) = delete;
    virtual ~Runner() = default;

    [[nodiscard]] virtual Abilities abilities() const = 0;
    // Returns once the runner is ready, and throws an Error if it cannot be made so.
    virtual void start(double timeout_seconds) = 0;
    [[nodiscard]] virtual bool is_ready() const = 0;
    // Runs the oracle on the crash state that the image folder now holds. Returns nothing if the
    // run does not count and must be repeated. The runner may need a new start afterwards.
    virtual std::optional<Run> run(const RunRequest &request) = 0;
    // Ends all of the runner's processes.
    virtual void stop() = 0;
    // Which of RunnerConfig::commands is in use.
    [[nodiscard]] virtual size_t command_number() const = 0;
};

using RunnerFactory = std::unique_ptr<Runner>(const RunnerConfig &config, ImageFolder &folder,
                                              const SharedState &shared);

// Makes the runner that `config.kind` names.
RunnerFactory make_runner;

} // namespace crashline
