// What a source of events writes to. A source, such as the Valgrind tool or a pmemcheck store log,
// makes one before the workload's first event, and gives it every event in order.
#pragma once

#include <optional>

#include "trace.hpp"

namespace crashline
{

struct TraceBuilderSettings {
    std::vector<std::string> pool_paths; // the files, which hold the initial image now
    std::vector<PoolInfo> pools;
    std::string trace_path, trace_label; // if empty, no trace is written
    std::string image_path;              // of scratch files; if empty, there is no `verify`
    // Then the source reads the pools and verifies them itself, and offsets are within files.
    bool follows_files = false;
};

class TraceBuilder
{
public:
    // Copies the pools as they are now into the trace.
    TraceBuilder(const TraceBuilderSettings &settings, Heartbeat heartbeat);

    void add_initial_data(uint64_t offset, Bytes bytes)
    {
        if (writer_)
            writer_->add_data(offset, bytes);
    }
    void add(const Event &event, ThreadInfo thread)
    {
        if (image_)
            image_->apply(event);
        if (writer_)
            writer_->add_event(event, thread);
    }
    // Throws unless the initial image and the events add up to the pools as they now are.
    void verify() const;
    // `info` is the INFO chunk, in which the source names the code behind its stacks.
    void finish(std::string_view info, const std::optional<FileTable> &table = {});

private:
    void copy_initial_image(size_t number, uint64_t bytes);
    void verify(const Image &image, size_t number) const;

    std::vector<std::string> pool_paths_;
    Heartbeat heartbeat_;
    std::optional<Image> image_;
    std::optional<TraceWriter> writer_;
};

} // namespace crashline
