#include "restriction.hpp"

#include <algorithm>

namespace crashline
{

size_t pieces_from(const CrashPoint &point, const std::set<uint32_t> &stacks)
{
    size_t count = 0;
    if (!stacks.empty())
        for (const LineRef &line : point.lines)
            for (const Piece &piece : line->line().pieces)
                count += stacks.contains(piece.stack);
    return count;
}

CrashPoint keeping_stores_from(const CrashPoint &point, const std::set<uint32_t> &stacks)
{
    CrashPoint restricted = point;
    restricted.lines.clear();
    for (LineRef line : point.lines) {
        Marks kept;
        for (const Piece &piece : line->line().pieces)
            kept.push_back(stacks.contains(piece.stack));
        if (std::ranges::count(kept, 1) > 0) {
            Line settled = line->line();
            settled.settle(kept);
            line = std::make_shared<const UndecidedLine>(std::move(settled), false);
        }
        if (line->count() > 1)
            restricted.lines.push_back(std::move(line));
    }
    return restricted;
}

Crash at_original(const Crash &crash, const CrashPoint &original)
{
    std::vector<Marks> kept = Crash{.point = &original}.kept();
    const std::vector<Marks> kept_in_crash = crash.kept();
    for (size_t i = 0; i < kept_in_crash.size(); i++) {
        const Line &line = crash.point->lines[i]->line();
        const size_t number = original.find_line(line.offset);
        const std::vector<Piece> &all = original.lines[number]->line().pieces;
        // The line's pieces are some of `all`, in the same order.
        for (size_t j = 0, at = 0; j < line.pieces.size(); j++, at++) {
            while (all[at].store != line.pieces[j].store || all[at].word != line.pieces[j].word)
                at++;
            kept[number][at] = kept_in_crash[i][j];
        }
    }
    return Crash::keeping(original, kept);
}

} // namespace crashline
