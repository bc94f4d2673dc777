// Reads of a crash image, and the bytes whose reads matter.
#pragma once

#include <unordered_map>

#include "timeline.hpp"

namespace crashline
{

// Some bytes of one word.
struct Read {
    uint64_t word : 56; // its number in the pool
    uint64_t bytes : 8; // a bit for each

    [[nodiscard]] uint64_t offset() const { return word * WORD_BYTES; }
    bool operator==(const Read &) const = default;
};

// A hash of the set of blocks of code that a run executed.
using CodePath = uint64_t;
constexpr CodePath UNKNOWN_PATH = 0;

// What decides which pages of an image are holes.
struct HoleReads {
    std::vector<Read> reads;   // these settle it for this image
    size_t deciding_words = 0; // and these many words may do so for others
};

// The bytes that can differ between two crash states. Reads of other bytes need no tracking.
class WatchedBytes
{
public:
    struct Entry {
        uint64_t line;  // its offset
        uint64_t bytes; // a bit for each
    };

    // Adds the bytes that a store is about to change in `memory`.
    void add_changes(const Event &store, const Memory &memory);
    // Adds all the bytes of a store, and returns whether any is new.
    bool add(const Event &store);
    [[nodiscard]] uint64_t count() const { return count_; }
    // A bit for each watched byte of the line at that offset.
    [[nodiscard]] uint64_t in_line(uint64_t line) const;
    [[nodiscard]] bool includes_any(Read read) const;
    // Entries are only appended or, until `seal`, the last one widened.
    [[nodiscard]] const std::vector<Entry> &entries() const { return entries_; }
    void seal() { sealed_ = entries_.size(); }

    // The numbers of the pages that hold them, in order.
    [[nodiscard]] std::vector<uint64_t> pages() const;
    [[nodiscard]] HoleReads reads_of_holes(const Image &image, PoolSet pools) const;

private:
    using Page = std::array<uint64_t, PAGE_BYTES / LINE_BYTES>; // Entry::bytes for each line

    void add_entry(Entry entry);

    std::unordered_map<uint64_t, Page> pages_;
    std::vector<uint64_t> page_order_; // the keys of `pages_`, as they were added
    std::vector<Entry> entries_;
    size_t sealed_ = 0;
    uint64_t count_ = 0;
};

} // namespace crashline
