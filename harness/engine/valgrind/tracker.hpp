// The engine's end of read tracking: which bytes to watch, and which of them a run has read.
#pragma once

#include "collector.hpp"
#include "folder_copy.hpp"
#include "runner.hpp"

namespace crashline
{

class Tracker
{
public:
    Tracker(const std::string &path, uint32_t mode, const std::vector<uint64_t> &pool_bytes);

    [[nodiscard]] const Session &session() const { return session_; }
    // Under CL_MODE_FILES: tells the tool which real files show which ranges of the image.
    void follow(const FileTree &tree, const FolderCopy &copy, bool tracks_all);
    // Tells the tool of the bytes that have been added since the last call.
    void catch_up(const WatchedBytes &watched);
    void begin_code_path();
    // Returns the reads since the last call, and makes ready for the next run.
    TrackedReads take_reads(const WatchedBytes &watched);

private:
    std::optional<std::vector<uint64_t>> take_written_pages();
    // Whether the first thing that the run did was to read every watched byte.
    [[nodiscard]] bool began_by_reading(const WatchedBytes &watched) const;
    [[nodiscard]] uint32_t &table_entry(uint64_t offset) const;

    Session session_;
    std::vector<uint64_t> table_starts_; // by pool, in pages
    size_t entries_applied_ = 0;
    uint32_t slots_used_ = 0;
    uint64_t touches_reserved_ = 0;
};

} // namespace crashline
