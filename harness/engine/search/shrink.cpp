#include "shrink.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "selection.hpp"

namespace crashline
{

Crash until(const Crash &crash, uint64_t last_store)
{
    std::vector<Marks> marks = crash.kept();
    for (size_t i = 0; i < marks.size(); i++) {
        const Line &line = crash.point->lines[i]->line();
        for (size_t j = 0; j < marks[i].size(); j++)
            marks[i][j] = !marks[i][j] || line.pieces[j].store > last_store;
        line.mark_later(marks[i]);
        for (uint8_t &mark : marks[i])
            mark = !mark;
    }
    return Crash::keeping(*crash.point, marks);
}

namespace
{

// `holds` is false before the first of these stores, and true with all of them.
StoreNote bisect(const Crash &crash, std::span<const StoreNote> stores, const Test &holds)
{
    size_t low = 0;
    for (size_t high = stores.size() - 1; low < high;) {
        const size_t middle = (low + high) / 2;
        if (holds(until(crash, stores[middle].store)))
            high = middle;
        else
            low = middle + 1;
    }
    return stores[low];
}

class Restorer
{
public:
    Restorer(const Crash &crash, const Test &fails)
        : crash_(crash), fails_(fails), lines_(lines_by_store(*crash.point))
    {
    }

    Crash fewest_lost()
    {
        for (bool again = true; again;)
            again = restore(stores_in(crash_, false));
        return crash_;
    }

private:
    // Gives back as many of these stores as it can, and returns whether it gave back any.
    bool restore(std::span<const StoreNote> stores)
    {
        if (stores.empty())
            return false;
        std::vector<Marks> kept = crash_.kept();
        bool changed = false;
        for (const StoreNote &note : stores) {
            for (const size_t i : lines_.at(note.store)) {
                const std::vector<Piece> &pieces = crash_.point->lines[i]->line().pieces;
                for (size_t j = 0; j < pieces.size(); j++)
                    if (pieces[j].store == note.store)
                        changed |= std::exchange(kept[i][j], 1) == 0;
            }
        }
        if (!changed)
            return false;
        for (size_t i = 0; i < kept.size(); i++)
            crash_.point->lines[i]->line().mark_earlier(kept[i]);
        if (Crash fuller = Crash::keeping(*crash_.point, kept); fails_(fuller)) {
            crash_ = std::move(fuller);
            return true;
        }
        if (stores.size() == 1 || --splits_left_ < 0)
            return false;
        const bool earlier = restore(stores.first(stores.size() / 2));
        return restore(stores.subspan(stores.size() / 2)) || earlier;
    }

    Crash crash_;
    const Test &fails_;
    std::map<uint64_t, std::vector<size_t>> lines_;
    int splits_left_ = 1000;
};

// The stores that have changed only a part of some sector that they fill.
std::set<uint64_t> stores_that_tear(const CrashPoint &point, const std::vector<Marks> &kept)
{
    std::set<uint64_t> tearing;
    std::map<std::pair<uint64_t, uint64_t>, uint8_t> first_marks; // by store and sector
    for (size_t i = 0; i < kept.size(); i++) {
        const Line &line = point.lines[i]->line();
        for (size_t j = 0; j < kept[i].size(); j++) {
            const Piece &piece = line.pieces[j];
            if (!piece.fills_sector || !line.is_changed_by(j))
                continue;
            const std::pair key(piece.store, line.offset / SECTOR_BYTES);
            if (first_marks.try_emplace(key, kept[i][j]).first->second != kept[i][j])
                tearing.insert(piece.store);
        }
    }
    return tearing;
}

} // namespace

std::vector<StoreNote> stores_in(const Crash &crash, bool kept)
{
    std::map<uint64_t, StoreNote> notes;
    const std::vector<Marks> marks = crash.kept();
    for (size_t i = 0; i < marks.size(); i++) {
        const Line &line = crash.point->lines[i]->line();
        for (size_t j = 0; j < marks[i].size(); j++) {
            const Piece &piece = line.pieces[j];
            StoreNote &note = notes[piece.store];
            if ((marks[i][j] != 0) != kept) {
                note.partly = true;
                continue;
            }
            const uint64_t offset =
                line.offset + piece.word * WORD_BYTES + std::countr_zero(piece.bytes);
            note = {piece.store, piece.stack, note.bytes ? std::min(note.offset, offset) : offset,
                    note.bytes + std::popcount(piece.bytes), note.partly};
        }
    }
    for (const uint64_t store : stores_that_tear(*crash.point, marks))
        notes[store].tears_sector = true;
    std::vector<StoreNote> found;
    for (const auto &[store, note] : notes)
        if (note.bytes > 0)
            found.push_back(note);
    return found;
}

bool tears_a_sector(const Crash &crash)
{
    return !stores_that_tear(*crash.point, crash.kept()).empty();
}

std::optional<StoreNote> first_store_needed(const Crash &crash, const Test &holds)
{
    const std::vector<StoreNote> kept = stores_in(crash, true);
    if (kept.empty() || holds({.point = crash.point, .loses_the_rest = true}))
        return std::nullopt;
    return bisect(crash, kept, holds);
}

Shrunk shrink(const Crash &crash, const Test &fails)
{
    Shrunk result{.crash = Restorer(crash, fails).fewest_lost()};
    result.lost = stores_in(result.crash, false);
    Crash in_order = result.crash;
    if (!result.lost.empty()) {
        const uint64_t first_lost = result.lost.front().store;
        in_order = first_lost == 0 ? Crash{.point = crash.point, .loses_the_rest = true}
                                   : until(result.crash, first_lost - 1);
        std::vector<StoreNote> later = stores_in(result.crash, true);
        std::erase_if(later, [&](const StoreNote &note) { return note.store < first_lost; });
        const Moment &durable = crash.point->last_durable;
        if (!later.empty() && !fails(in_order)) {
            const StoreNote survivor = bisect(result.crash, later, fails);
            // Stores after the survivor would repair the state, but did not break it.
            std::erase_if(result.lost,
                          [&](const StoreNote &note) { return note.store > survivor.store; });
            result.shape = Shape::REORDERED;
            result.survivor = survivor;
            return result;
        }
        if (durable.kind == CL_STORE && durable.index > first_lost) {
            result.shape = Shape::OUTLIVED;
            result.survivor = {durable.index, durable.stack, durable.offset};
            return result;
        }
    }
    result.survivor = first_store_needed(in_order, fails);
    result.shape = result.survivor ? Shape::IN_ORDER : Shape::ALREADY_BAD;
    return result;
}

} // namespace crashline
