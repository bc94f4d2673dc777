#include "passes.hpp"

#include "selection.hpp"

namespace crashline
{

namespace
{

constexpr size_t STRIDE_FACTOR = 8;
constexpr size_t POINTS_PER_PASS_MIN = 32;

// Before the level CHECKSUMS a crash point takes few runs, and findings should show soon.
constexpr size_t POINTS_AT_ONCE_EARLY = 64;
constexpr size_t POINTS_AT_ONCE_ENUMERATING = 16;

} // namespace

size_t Pass::points_at_once() const
{
    if (level <= Level::POINTS)
        return POINTS_AT_ONCE_EARLY;
    return enumerates_checksums ? POINTS_AT_ONCE_ENUMERATING : SIZE_MAX;
}

std::vector<Pass> passes_up_to(Level wanted, size_t points, bool seeks_checksums)
{
    std::vector<Pass> passes{{Level::SITES}};
    size_t stride = 1;
    while (points / (stride * STRIDE_FACTOR) >= POINTS_PER_PASS_MIN)
        stride *= STRIDE_FACTOR;
    for (; stride > 0 && wanted >= Level::POINTS; stride /= STRIDE_FACTOR)
        passes.push_back({Level::POINTS, stride});
    if (wanted >= Level::CHECKSUMS && seeks_checksums)
        passes.push_back({Level::CHECKSUMS});
    if (wanted >= (seeks_checksums ? Level::EXHAUSTIVE : Level::CHECKSUMS))
        passes.push_back({.level = Level::EXHAUSTIVE, .enumerates_checksums = seeks_checksums});
    return passes;
}

bool Sites::add(const CrashPoint &point)
{
    Hash place = salt('b', point.before.stack) + salt('k', point.before.kind) +
                 salt('a', point.set_aside_stacks);
    for (const auto &[stack, store] : newest_store_by_stack(point))
        place += salt('s', stack);
    return seen_.insert(place).second;
}

} // namespace crashline
