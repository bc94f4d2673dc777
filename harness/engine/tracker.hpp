// The engine's end of read tracking: which bytes to watch, and which of them a run has read.
#pragma once

#include "collector.hpp"

namespace crashline
{

// Some bytes of one word.
struct Read {
    uint64_t word : 56; // its number in the pool
    uint64_t bytes : 8; // a bit for each

    [[nodiscard]] uint64_t offset() const { return word * WORD_BYTES; }
    bool operator==(const Read &) const = default;
};

// Every byte that some store has touched. No other byte can differ between two crash states.
class WatchedBytes
{
public:
    struct Entry {
        uint64_t line, bytes;
    };

    // Returns whether any of the store's bytes are new.
    bool add(const Event &store);
    [[nodiscard]] uint64_t count() const { return count_; }
    // Entries are only appended or, until `seal`, the last one widened.
    [[nodiscard]] const std::vector<Entry> &entries() const { return entries_; }
    void seal() { sealed_ = entries_.size(); }

private:
    std::unordered_map<uint64_t, std::array<uint64_t, PAGE_BYTES / LINE_BYTES>> pages_;
    std::vector<Entry> entries_;
    size_t sealed_ = 0;
    uint64_t count_ = 0;
};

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
