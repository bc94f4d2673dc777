#include "unread_lines.hpp"

namespace crashline
{

namespace
{

constexpr unsigned WRONG_PRESUMPTIONS_MAX = 3;

} // namespace

bool UnreadLines::presume_unread(uint64_t offset, uint64_t bytes)
{
    if (may_have_read_any_ || wrong_presumptions_ >= WRONG_PRESUMPTIONS_MAX)
        return false;
    for (uint64_t line = offset; line < offset + bytes; line += LINE_BYTES)
        if (read_.contains(line))
            return false;
    for (uint64_t line = offset; line < offset + bytes; line += LINE_BYTES)
        presumed_.insert(line);
    return true;
}

void UnreadLines::check(const TrackedReads &run)
{
    may_have_read_any_ = may_have_read_any_ || !run.complete;
    bool was_wrong = !run.complete && !presumed_.empty();
    std::optional<uint64_t> previous;
    for (const Read read : run.reads) {
        const uint64_t line = line_of(read.offset());
        if (std::exchange(previous, line) != line && read_.insert(line).second)
            was_wrong = was_wrong || presumed_.contains(line);
    }
    if (was_wrong) {
        presumed_.clear();
        wrong_presumptions_++;
        throw SetAsideLineWasRead();
    }
}

} // namespace crashline
