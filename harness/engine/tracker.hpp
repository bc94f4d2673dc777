// The engine's end of read tracking: which bytes to watch, and which of them a run has read.
#pragma once

#include "collector.hpp"
#include "reads.hpp"

namespace crashline
{

class Tracker
{
public:
    Tracker(const std::string &path, uint32_t mode, const std::vector<uint64_t> &pool_bytes);

    [[nodiscard]] const Session &session() const { return session_; }
    void catch_up(const WatchedBytes &watched);
    // Returns the reads since the last call, in order, and makes ready for the next run.
    std::vector<Read> take_reads();
    // Before `take_reads`: whether the first thing that the run did was to read every watched byte.
    [[nodiscard]] bool began_by_reading(const WatchedBytes &watched) const;

private:
    [[nodiscard]] uint32_t &table_entry(uint64_t offset) const;

    Session session_;
    size_t entries_applied_ = 0;
    uint32_t slots_used_ = 0;
    uint64_t touches_reserved_ = 0;
};

} // namespace crashline
