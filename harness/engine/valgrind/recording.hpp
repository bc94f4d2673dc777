// The source of events that the Valgrind tool feeds while a workload runs.
#pragma once

#include <set>

#include "file_recording.hpp"
#include "trace_builder.hpp"

namespace crashline
{

using OffsetRanges = std::vector<std::tuple<uint64_t, uint64_t>>; // each a start and an end

struct RecordingSettings {
    std::vector<std::string> pool_paths;  // if empty, the program registers what is persistent
    std::string trace_path, trace_label;  // if empty, only listeners get the events
    std::string session_path, image_path; // scratch files
    std::vector<std::string> op_functions;
    bool annotations = false;
    bool on_disk = false;
    std::optional<uint64_t> schedule_seed;
    // These two need a seed.
    std::optional<uint64_t> fatal_point; // 0 lists the death points, and kills nothing
    std::optional<OffsetRanges> watched; // the program is an oracle, which should read these
};

class Recording
{
public:
    // Copies the pools as they are now into the trace.
    Recording(const RecordingSettings &settings, Heartbeat heartbeat);

    void add_listener(Listener &listener) { listeners_.push_back(&listener); }
    // Before the workload starts: follows what is printed to this descriptor's file, or else what a
    // client that is not recorded adds to the file at this path.
    void follow_output(int fd);
    void follow_client_output(const std::string &path);
    // Collects events for about that long, or until `fd` is readable.
    void collect(int fd, double seconds);
    // Once the workload has ended: takes the last events, and returns what the tool refused, if
    // any.
    std::string stop();
    // These two are as in TraceBuilder.
    void verify() const;
    void finish(std::string_view info);

    [[nodiscard]] const StackTable &stacks() const { return stacks_; }
    [[nodiscard]] const SideFiles &side_files() const { return collector_.side_files(); }
    [[nodiscard]] const Printing &printing() const { return collector_.printing(); }
    [[nodiscard]] const Remarks &remarks() const { return collector_.remarks(); }
    [[nodiscard]] std::vector<Place> places() const { return collector_.places(); }
    [[nodiscard]] std::vector<bool> op_functions_entered() const;

    struct Tally {
        uint64_t stores = 0, flushes = 0, fences = 0;
        PoolSet stored_pools = 0;
        std::set<uint32_t> stacks_outside_operations; // of stores
        std::set<uint32_t> stacks_beginning_operations;
    };
    [[nodiscard]] const Tally &tally() const { return tally_; }

private:
    void add(const Event &event, ThreadInfo thread);

    bool has_pools_;
    Session session_;
    std::unique_ptr<FileRecording> files_; // under CL_MODE_FILES
    TraceBuilder builder_;
    std::vector<Listener *> listeners_;
    StackTable stacks_;
    Collector collector_;
    Tally tally_;
    uint64_t open_operations_ = 0;
};

} // namespace crashline
