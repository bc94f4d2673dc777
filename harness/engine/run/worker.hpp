// Runs the oracle on one crash state at a time, on image files of its own. There is one for each
// job.
#pragma once

#include "image_folder.hpp"
#include "runner.hpp"

namespace crashline
{

struct WorkerConfig {
    FolderConfig files;
    std::string workload_output_path; // CRASHLINE_OUTPUT
    // In output, each path on the left is shown as the text on its right.
    std::vector<std::pair<std::string, std::string>> shown_paths;
    // The first makes the native runs, and the first that is able to makes the tracked ones.
    std::vector<RunnerConfig> runners;
};

enum class RunKind : uint8_t {
    NATIVE,
    FRESH,   // native, in a process that shares no start-up with other runs
    TRACKED, // with its reads, and under --depth with recovery's events
};

class Worker
{
public:
    Worker(WorkerConfig config, const SharedState &shared);

    // Builds the image, runs the oracle on it, and undoes whatever that changed.
    Run run(const Crash &crash, RunKind kind, const RunRequest &request,
            const ImageFolder::Alter &alter = {});

    // Starts the runner now, and not with its first run.
    void prepare(RunKind kind, double timeout_seconds);
    // The next run starts its runner anew.
    void stop_runners();
    void stop_native_runner() { runners_[0]->stop(); }

    [[nodiscard]] ImageFolder &folder() { return folder_; }

    struct Totals {
        uint64_t runs = 0, runs_without_fork = 0; // on crash states, so not on altered images
        double seconds = 0;
        PoolSet opened = 0;
    };
    [[nodiscard]] const Totals &totals() const { return totals_; }
    [[nodiscard]] size_t native_command_number() const { return runners_[0]->command_number(); }

private:
    [[nodiscard]] Runner &runner_for(RunKind kind) const;
    Run run_once(const Crash &crash, Runner &runner, const RunRequest &request,
                 const ImageFolder::Alter &alter);
    void show_workload_output(const Crash &crash) const;
    HoleReads reads_of_holes(const Crash &crash, PoolSet pools);
    bool has_read_address(const Crash &crash, const TrackedReads &tracking);
    // Whether the oracle does otherwise than in `run` when stat gives it other block counts.
    bool uses_block_count(const Crash &crash, RunRequest request, const Run &run);

    WorkerConfig config_;
    const SharedState &shared_;
    std::unique_ptr<ImageFolder> own_folder_;
    ImageFolder &folder_ = *own_folder_;
    std::vector<std::unique_ptr<Runner>> runners_;
    std::unique_ptr<Runner> fresh_runner_;
    Totals totals_;
};

} // namespace crashline
