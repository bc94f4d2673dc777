// What the workload had printed before a crash, which a checker finds in CRASHLINE_OUTPUT.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "state.hpp"

namespace crashline
{

struct WorkloadOutput {
    std::string text;
    // In order: once so many events had happened, so many bytes of `text` had been printed.
    std::vector<std::pair<uint64_t, uint64_t>> marks;

    [[nodiscard]] std::string_view before(const Crash &crash) const
    {
        const CrashPoint *point = crash.point;
        while (point->outer)
            point = point->outer->point;
        if (point->is_at_end())
            return text;
        const auto next = std::ranges::upper_bound(marks, point->before.index, {},
                                                   [](const auto &mark) { return mark.first; });
        return std::string_view(text).substr(0, next == marks.begin() ? 0 : (next - 1)->second);
    }
};

} // namespace crashline
