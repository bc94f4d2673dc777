// What the pool held earlier in the trace.
#pragma once

#include <unordered_map>

#include "timeline.hpp"
#include "trace.hpp"

namespace crashline
{

// The first contents of the lines that the workload stores to. They take the Timeline back to the
// start of the trace without a copy of the whole pool.
class InitialLines
{
public:
    // Takes each store and resize before the Timeline does.
    void add(const Event &event, const Timeline &timeline);
    // False after a resize, or if there are too many lines.
    [[nodiscard]] bool suffice() const { return suffice_; }
    // `pool_bytes` has each pool's size. `forget` empties the Timeline's journal.
    void restore(Timeline &timeline, const std::vector<uint64_t> &pool_bytes,
                 const std::function<void()> &forget) const;
    // Zeros for a line that is one too many.
    [[nodiscard]] Content line(uint64_t offset) const;

private:
    std::unordered_map<uint64_t, Content> lines_;
    bool suffice_ = true;
};

// Each value that each word has had. The trace is read for them when they are first wanted.
class WordHistory
{
public:
    struct Change {
        uint64_t event;
        uint64_t epoch; // how many flushes, fences and syncs came before it
        uint64_t before;
    };

    WordHistory(const Trace &trace, const InitialLines &initial, const Heartbeat &heartbeat)
        : trace_(trace), initial_(initial), heartbeat_(heartbeat)
    {
    }

    // Those before the event, in order. `word` is its number in the pool.
    [[nodiscard]] std::span<const Change> changes(uint64_t word, uint64_t event);

private:
    void read_trace();

    const Trace &trace_;
    const InitialLines &initial_;
    const Heartbeat &heartbeat_;
    std::unordered_map<uint64_t, std::vector<Change>> by_word_;
};

} // namespace crashline
