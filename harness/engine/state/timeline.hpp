// The pool with every store applied, and a journal that moves an image between recent moments.
#pragma once

#include "state.hpp"

namespace crashline
{

// Overwrites the part of the line at `offset` that a store covers.
void overlay_store(const Event &store, uint64_t offset, Content &content);

// A bit for each byte of the line at `offset` that a store covers.
inline uint64_t bytes_in_line(const Event &store, uint64_t offset)
{
    const uint64_t start = std::max(offset, store.offset) - offset;
    const uint64_t end = std::min(LINE_BYTES, store.offset + store.payload.size() - offset);
    return ~0ULL >> (LINE_BYTES - (end - start)) << start;
}

// Calls `visit` with the offset of each line that a store touches.
template <class Visit> void each_line(const Event &store, const Visit &visit)
{
    const uint64_t end = store.offset + store.payload.size();
    for (uint64_t line = store.offset - store.offset % LINE_BYTES; line < end; line += LINE_BYTES)
        visit(line);
}

// What the persistency model keeps the newest contents in.
class Memory
{
public:
    Memory() = default;
    Memory(const Memory &) = delete;
    Memory &operator=(const Memory &) = delete;
    virtual ~Memory() = default;

    [[nodiscard]] virtual Content line(uint64_t offset) const = 0;
    virtual void store(const Event &event) = 0;
    // Fills in the point's position, overlay and hash.
    virtual void locate(CrashPoint &point) = 0;
};

// An image that stands at some position of the journal.
struct Cursor {
    Image image;
    size_t position = 0;
};

class Timeline final : public Memory
{
public:
    Timeline(const std::string &path, size_t pools)
        : own_{Image(path, pools, "a scratch copy of the pool")}
    {
    }

    [[nodiscard]] Content line(uint64_t offset) const override { return own_.image.line(offset); }
    void store(const Event &event) override;
    void locate(CrashPoint &point) override;

    // Workers read this while they run; it may stand anywhere in the journal until `forget`.
    [[nodiscard]] Cursor &own() { return own_; }
    [[nodiscard]] const Cursor &own() const { return own_; }
    [[nodiscard]] bool journal_is_long() const { return journal_.size() >= 1 << 16; }
    // Counts changes of size. No answer is reused across such a change.
    [[nodiscard]] uint64_t size_epoch() const { return size_epoch_; }

    void seek(Cursor &cursor, size_t position) const;
    // Writes a crash image, and returns what takes it back to the journal's image.
    std::vector<Patch> build(Cursor &cursor, const Crash &crash) const;
    static void revert(Cursor &cursor, const std::vector<Patch> &undo);

    // Moves these cursors and its own to the present, and drops the journal.
    void forget(const std::vector<Cursor *> &others);
    // These two need an empty journal. `restart` follows loading the initial image.
    void resize(const Event &event);
    void restart();

private:
    struct Change {
        uint64_t offset;
        Content before, after;
    };

    Cursor own_;
    std::vector<Change> journal_;
    size_t hashed_ = 0; // changes after this one may still grow
    Hash hash_ = 0;
    uint64_t size_epoch_ = 0;
};

// A crash image with further stores on top, kept in memory.
class Branch final : public Memory
{
public:
    // `read` gives a line of the journal's image at the crash's position.
    Branch(const Crash &crash, std::function<Content(uint64_t)> read);

    [[nodiscard]] Content line(uint64_t offset) const override;
    void store(const Event &event) override;
    void locate(CrashPoint &point) override;

private:
    std::function<Content(uint64_t)> read_;
    std::map<uint64_t, Content> lines_;
    size_t position_;
    Hash hash_;
};

} // namespace crashline
