#include "ranges.hpp"

namespace crashline
{

void Ranges::add(Range range)
{
    remove(range.start, range.end);
    if (range.start < range.end)
        by_end_.emplace(range.end, range);
}

void Ranges::remove(uint64_t start, uint64_t end)
{
    while (const Range *found = within(start, end)) {
        const Range old = *found;
        by_end_.erase(old.end);
        if (old.start < start)
            by_end_.emplace(start, Range{old.start, start, old.stack});
        if (old.end > end)
            by_end_.emplace(old.end, Range{end, old.end, old.stack});
    }
}

const Ranges::Range *Ranges::within(uint64_t start, uint64_t end) const
{
    const auto found = by_end_.upper_bound(start);
    return start < end && found != by_end_.end() && found->second.start < end ? &found->second
                                                                              : nullptr;
}

} // namespace crashline
