// What one cache line may hold after a crash: P2, P3 and P7 of spec/persistency.md. Under P12 a
// Line is a sector.
#pragma once

#include <memory>

#include "hash.hpp"

namespace crashline
{

constexpr size_t LINE_WORDS = LINE_BYTES / WORD_BYTES;
// Past this many contents of one line the rest are left out, and the search is not exhaustive.
constexpr size_t LINE_OPTIONS_MAX = 1 << 20;

// Turns a bit for each byte into a mask of those bytes.
constexpr uint64_t byte_mask(uint8_t bits)
{
    const uint64_t own_bit = bits * 0x0101010101010101ULL & 0x8040201008040201ULL;
    return ((own_bit + 0x7f7f7f7f7f7f7f7fULL) >> 7 & 0x0101010101010101ULL) * 0xff;
}
static_assert(byte_mask(0) == 0 && byte_mask(0xff) == ~0ULL &&
              byte_mask(0x82) == 0xff0000000000ff00);

// The part of one store that lies in one word: the unit that persists whole.
struct Piece {
    uint64_t store; // see StoreNumbers
    uint64_t event;
    uint64_t value;
    uint32_t stack, thread;
    uint8_t word, bytes; // a bit for each byte
    bool non_temporal;
    bool is_private; // to its thread; see Awaits
    // Its store is non-temporal and covers all of this sector, as a block device's driver does.
    bool fills_sector;
};

// A flag for each piece of a line.
using Marks = std::vector<uint8_t>;

// The contents of one line, or of a sector's several.
struct Block {
    Content first{};
    std::vector<Content> rest;

    [[nodiscard]] size_t lines() const { return 1 + rest.size(); }
    [[nodiscard]] size_t words() const { return lines() * LINE_WORDS; }
    [[nodiscard]] uint64_t operator[](size_t word) const
    {
        return word < LINE_WORDS ? first[word] : rest[word / LINE_WORDS - 1][word % LINE_WORDS];
    }
    uint64_t &operator[](size_t word)
    {
        return word < LINE_WORDS ? first[word] : rest[word / LINE_WORDS - 1][word % LINE_WORDS];
    }
    bool operator==(const Block &) const = default;

    template <class Put> void each_patch(uint64_t offset, const Put &put) const
    {
        put(Patch{offset, first});
        for (const Content &content : rest)
            put(Patch{offset += LINE_BYTES, content});
    }
    [[nodiscard]] Hash hash_at(uint64_t offset) const;
};

// The pieces of one word persist in order, so a count for each word says which have. All of a
// sector's do, so it uses only the first count.
using Cut = std::array<uint32_t, LINE_WORDS>;

struct Option {
    Block content;
    Cut cut; // the largest one that gives this content
};

// A line's durable contents, and the pieces stored to it since, in order.
struct Line {
    uint64_t offset = 0;
    Block durable;
    std::vector<Piece> pieces;
    bool tears_by_line = false;

    [[nodiscard]] bool is_sector() const { return !durable.rest.empty(); }
    [[nodiscard]] size_t count_of(const Piece &piece) const { return is_sector() ? 0 : piece.word; }

    // Whether that piece's bytes differ from those before it.
    [[nodiscard]] bool is_changed_by(size_t piece) const;
    // Also marks all that must persist before a marked piece.
    void mark_earlier(Marks &marks) const;
    // Also marks all that cannot persist without a marked piece.
    void mark_later(Marks &marks) const;
    // `kept` must be closed under mark_earlier.
    [[nodiscard]] Option keeping(const Marks &kept) const;
    [[nodiscard]] Marks kept_by(const Cut &cut) const;
    // Makes the marked pieces durable, with all that must precede them.
    void settle(Marks &marks);
};

// A line as it stood at a crash point, with every distinct content that it may have.
class UndecidedLine
{
public:
    // Unless told to keep them, it lists its options again when they are first wanted.
    UndecidedLine(Line line, bool keep_options);

    [[nodiscard]] const Line &line() const { return line_; }
    [[nodiscard]] uint64_t offset() const { return line_.offset; }
    [[nodiscard]] uint32_t count() const { return count_; }
    [[nodiscard]] bool complete() const { return complete_; }
    [[nodiscard]] const Option &everything() const { return everything_; }
    [[nodiscard]] Hash hash_of_everything() const { return hash_of_everything_; }
    [[nodiscard]] Hash hash_of_nothing() const { return hash_of_nothing_; }
    // Those that keep most come first. Only for the thread that runs the search.
    [[nodiscard]] const std::vector<Option> &options() const;

private:
    bool list_options() const;
    void sort_options() const;

    Line line_;
    Option everything_;
    Hash hash_of_everything_, hash_of_nothing_;
    uint32_t count_ = 0;
    bool complete_ = true;
    mutable bool is_sorted_ = false;
    mutable std::vector<Option> options_;
};

using LineRef = std::shared_ptr<const UndecidedLine>;

} // namespace crashline
