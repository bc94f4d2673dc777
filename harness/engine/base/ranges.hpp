#pragma once

#include <cstdint>
#include <map>

namespace crashline
{

// Ranges that do not overlap, each with the stack that added it.
class Ranges
{
public:
    struct Range {
        uint64_t start, end;
        uint32_t stack;
    };

    [[nodiscard]] bool empty() const { return by_end_.empty(); }
    void add(Range range);
    void remove(uint64_t start, uint64_t end);
    // The lowest one that overlaps [start, end), or null.
    [[nodiscard]] const Range *within(uint64_t start, uint64_t end) const;

private:
    std::map<uint64_t, Range> by_end_;
};

} // namespace crashline
