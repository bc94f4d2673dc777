// One thing that the workload did. spec/trace-format.md defines the kinds and their fields.
#pragma once

#include <cstring>
#include <vector>

#include "session.h"
#include "system.hpp"

namespace crashline
{

constexpr uint64_t WORD_BYTES = 8;
constexpr uint64_t LINE_BYTES = 64;
constexpr uint64_t PAGE_BYTES = CL_PAGE_BYTES;
constexpr uint64_t POOL_MAX_BYTES = 1ULL << 40;

struct Event {
    uint8_t kind = 0;
    uint8_t flags = 0;
    uint32_t pool = 0;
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
