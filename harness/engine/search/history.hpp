// What the pool held earlier in the trace.
#pragma once

#include <unordered_map>

#include "timeline.hpp"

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

private:
    std::unordered_map<uint64_t, Content> lines_;
    bool suffice_ = true;
};

// The stores that give a word a value that it has held before. With those alone, a stale record may
// become valid again. It may name a few other stores too.
class ReturningValues
{
public:
    explicit ReturningValues(uint64_t events = 0);

    // Takes each store before the Timeline does.
    void add(const Event &store, const Timeline &timeline);
    // `word` is its number in the pool.
    [[nodiscard]] bool includes(uint64_t event, uint64_t word) const;

private:
    [[nodiscard]] size_t bit(char kind, uint64_t word, uint64_t value) const;

    std::vector<bool> bits_; // a Bloom filter, of past values and of the stores
};

} // namespace crashline
