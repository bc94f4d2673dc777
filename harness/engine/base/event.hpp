// One thing that the workload did. spec/trace-format.md defines the kinds and their fields.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <vector>

#include "event_kinds.h"
#include "system.hpp"

namespace crashline
{

constexpr uint64_t WORD_BYTES = 8;
constexpr uint64_t LINE_BYTES = 64;
constexpr uint64_t SECTOR_BYTES = 512;
constexpr uint64_t PAGE_BYTES = CL_PAGE_BYTES;
constexpr uint64_t POOL_MAX_BYTES = 1ULL << 40;

// Within the engine an offset includes the start of its pool, so that the rules, the search and the
// ids need not know how many pools there are. A resize has its pool's new end as its offset.
constexpr uint64_t POOL_SPAN_BYTES = CL_POOL_SPAN_BYTES;
constexpr uint64_t OFFSETS_END = CL_POOLS_MAX * POOL_SPAN_BYTES;

constexpr uint64_t line_of(uint64_t offset)
{
    return offset - offset % LINE_BYTES;
}

constexpr uint64_t whole_pages(uint64_t bytes)
{
    return (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
}

constexpr size_t pool_of(uint64_t offset)
{
    return offset / POOL_SPAN_BYTES;
}

constexpr uint64_t within_pool(uint64_t offset)
{
    return offset % POOL_SPAN_BYTES;
}

constexpr uint64_t pool_start(size_t pool)
{
    return pool * POOL_SPAN_BYTES;
}

// A bit for each pool.
using PoolSet = uint64_t;
static_assert(CL_POOLS_MAX <= 64);

constexpr PoolSet pool_bit(size_t pool)
{
    return 1ULL << pool;
}

constexpr uint32_t CHANGES_MAX = (1 << 24) - 1;

// What is stored for a change to a name or a size.
struct ChangeWord {
    static constexpr uint64_t FILE_MASK = (1 << 20) - 1;

    uint32_t change = 0;                 // its number
    std::array<uint32_t, 2> synced_by{}; // a sync of either file makes it durable

    static ChangeWord of(uint64_t word)
    {
        return {static_cast<uint32_t>(word & CHANGES_MAX),
                {static_cast<uint32_t>(word >> 24 & FILE_MASK), static_cast<uint32_t>(word >> 44)}};
    }
    [[nodiscard]] uint64_t packed() const
    {
        return change | (synced_by[0] & FILE_MASK) << 24 | (synced_by[1] & FILE_MASK) << 44;
    }
};

struct Event {
    uint8_t kind = 0;
    uint8_t flags = 0;
    uint32_t thread = 0; // counted from 1
    uint32_t stack = 0;  // 0 if there is none
    uint64_t offset = 0;
    uint64_t index = 0;
    Bytes payload; // valid until the next event is read

    [[nodiscard]] uint64_t payload_word(size_t number) const
    {
        uint64_t word = 0;
        std::memcpy(&word, &payload[number * sizeof word], sizeof word);
        return word;
    }
    // Of a range whose length is the first word of the payload. It never reaches the next pool.
    [[nodiscard]] uint64_t range_end() const
    {
        if (offset >= OFFSETS_END) // `crashline pmemcheck` has no pools, and longer ranges
            return offset + payload_word(0);
        return offset + std::min(payload_word(0), POOL_SPAN_BYTES - within_pool(offset));
    }
    [[nodiscard]] bool has_offset() const
    {
        return kind != CL_FENCE && kind != CL_THREAD && kind != CL_MARKER && kind != CL_DEATH &&
               kind != CL_UNFENCED_END && kind != CL_LEFT_OPEN && kind != CL_STEP;
    }
    // Which pools exist after this event, given those that did before it.
    [[nodiscard]] PoolSet leaves(PoolSet existing) const
    {
        if (kind != CL_RESIZE)
            return existing;
        const PoolSet ours = pool_bit(pool_of(offset));
        return flags == CL_REMOVED ? existing & ~ours : existing | ours;
    }
    // Of a store: CL_STORE_NAME or its like, or 0.
    [[nodiscard]] int role() const { return flags & CL_STORE_ROLE; }
    // Of a sync, in a trace that follows files.
    [[nodiscard]] std::optional<uint64_t> synced_file() const
    {
        return payload.size() >= 3 * WORD_BYTES ? std::optional(payload_word(2)) : std::nullopt;
    }
    [[nodiscard]] bool continues_store() const
    {
        return kind == CL_STORE && (flags & CL_STORE_JOINED);
    }
};

struct ThreadInfo {
    uint32_t pid = 0, tid = 0;
};

// Follows events as they are recorded or read.
class Listener
{
public:
    Listener() = default;
    Listener(const Listener &) = delete;
    Listener &operator=(const Listener &) = delete;
    virtual ~Listener() = default;

    virtual void take(const Event &event, ThreadInfo thread) = 0;
};

// Names each store by the index of its first event, so that the pieces of one instruction agree.
class StoreNumbers
{
public:
    uint64_t of(const Event &event)
    {
        if (event.thread >= last_.size())
            last_.resize(event.thread + 1);
        if (!event.continues_store())
            last_[event.thread] = event.index;
        return last_[event.thread];
    }

private:
    std::vector<uint64_t> last_;
};

// Events kept in memory, with their payloads.
class EventList
{
public:
    void add(const Event &event)
    {
        entries_.emplace_back(event, bytes_.size());
        bytes_.insert(bytes_.end(), event.payload.begin(), event.payload.end());
    }
    [[nodiscard]] size_t size() const { return entries_.size(); }
    [[nodiscard]] Event operator[](size_t number) const
    {
        auto [event, start] = entries_[number];
        event.payload = Bytes(bytes_).subspan(start, event.payload.size());
        return event;
    }

private:
    std::vector<std::pair<Event, size_t>> entries_;
    std::vector<uint8_t> bytes_;
};

} // namespace crashline
