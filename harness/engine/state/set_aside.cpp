#include "set_aside.hpp"

#include <algorithm>

namespace crashline
{

namespace
{

// In crash points. A wrong presumption costs a pass over the trace, so lines must be old, unless
// the workload has shown that it leaves many behind.
constexpr uint64_t OLD_AGE = 512;
constexpr uint64_t OLD_AGE_AMONG_MANY = 16;
constexpr size_t MANY_LINES = 256;

bool are_ordinary(std::span<const Piece> pieces)
{
    return std::ranges::none_of(pieces, &Piece::non_temporal);
}

} // namespace

bool SetAsideLines::take_if_old(const UndecidedLine &undecided, uint64_t age)
{
    const Line &line = undecided.line();
    // A line that cannot be set aside comes again at each crash point, so look only now and then.
    if (!is_unread_ || age < (lines_.size() < MANY_LINES ? OLD_AGE : OLD_AGE_AMONG_MANY) ||
        age % OLD_AGE_AMONG_MANY != 0)
        return false;
    if (!undecided.complete() || !are_ordinary(line.pieces) ||
        !is_unread_(line.offset, line.durable.lines() * LINE_BYTES))
        return false;
    add_contents(lines_[line.offset], undecided);
    return true;
}

// Ordinary stores to a line persist in order (P2). So a later one is in the image only with all of
// the earlier ones, and the contents that it adds do not depend on what those might have left.
bool SetAsideLines::follow(const Line &line)
{
    const auto found = lines_.find(line.offset);
    if (found == lines_.end())
        return false;
    Counted &counted = found->second;
    const auto later = std::span(line.pieces).subspan(counted.pieces);
    if (are_ordinary(later)) {
        const UndecidedLine rest(
            {line.offset, counted.newest, {later.begin(), later.end()}, line.tears_by_line}, true);
        if (rest.complete()) {
            add_contents(counted, rest);
            return true;
        }
    }
    release(line.offset);
    return false;
}

void SetAsideLines::add_contents(Counted &counted, const UndecidedLine &line)
{
    const size_t before = counted.contents.size();
    for (const Option &option : line.options())
        counted.contents.insert(option.content.hash_at(line.offset()));
    for (const Piece &piece : line.line().pieces)
        stacks_.insert(piece.stack);
    counted.pieces += line.line().pieces.size();
    counted.newest = line.everything().content;
    if (counted.contents.size() == before)
        return;
    if (before > 0)
        states_ /= before;
    states_ *= counted.contents.size();
}

void SetAsideLines::release(uint64_t offset)
{
    if (const auto found = lines_.find(offset); found != lines_.end()) {
        states_ /= found->second.contents.size();
        lines_.erase(found);
    }
}

} // namespace crashline
