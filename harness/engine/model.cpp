#include "model.hpp"

#include <algorithm>

#include "trace.hpp"

namespace crashline
{

namespace
{

constexpr uint64_t PIECES_MAX = 1 << 25;
// With more lines than this, listing a line's options again is cheaper than keeping them all.
constexpr size_t LINES_WITH_OPTIONS_MAX = 1024;

} // namespace

Model::Model(Rules rules, Memory &memory, Sink sink)
    : rules_(rules), line_bytes_(rules.on_disk ? SECTOR_BYTES : LINE_BYTES), memory_(memory),
      sink_(std::move(sink))
{
}

void Model::apply(const Event &event)
{
    if (event.kind >= FIRST_OPTIONAL_KIND ||
        (rules_.on_disk && event.kind != CL_STORE && event.kind != CL_SYNC))
        return;
    if (!event.continues_store())
        complete_store(event.index);
    const uint64_t line = event.offset - event.offset % LINE_BYTES;
    if (event.kind == CL_STORE) {
        add_store(event);
    } else if (event.kind == CL_FLUSH && event.flags == CL_CLFLUSH) { // P4
        Settling settling;
        select(line, [](const Piece &) { return true; }, settling);
        settle(settling, Moment::of(event), event.index);
    } else if (event.kind == CL_FLUSH && pending_.contains(line)) { // P5
        promises_[event.thread].push_back({line, event.index});
    } else if (event.kind == CL_FENCE) {
        fence(event);
    } else if (event.kind == CL_SYNC) {
        sync(event);
    }
}

void Model::crash_before(const Moment &moment)
{
    complete_store(moment.index);
    report(moment, moment.index);
}

Line Model::line_at(uint64_t offset) const
{
    Line line{offset, {memory_.line(offset)}, {}, rules_.tears_by_line || rules_.on_disk};
    for (uint64_t done = LINE_BYTES; done < line_bytes_; done += LINE_BYTES)
        line.durable.rest.push_back(memory_.line(offset + done));
    return line;
}

void Model::add_store(const Event &event)
{
    const uint64_t store = numbers_.of(event);
    stores_++;
    each_line(event, [&](uint64_t offset) {
        const auto [found, is_new] = pending_.try_emplace(offset & ~(line_bytes_ - 1));
        Pending &pending = found->second;
        if (is_new)
            pending.line = line_at(found->first);
        add_pieces(event, store, offset, pending.line);
        note_change(pending);
        if (rules_.on_disk)
            return;
        if (event.flags & CL_STORE_NON_TEMPORAL) { // P7
            std::vector<Promise> &promises = promises_[event.thread];
            if (promises.empty() || promises.back().offset != offset)
                promises.push_back({offset, 0});
        } else if (rules_.caches_survive) {
            open_store_ = Moment::of(event);
            open_lines_.push_back(offset);
        }
    });
    memory_.store(event);
    if (pieces_ > PIECES_MAX)
        throw Error("more than 33,554,432 stored words are waiting to become durable, which is the "
                    "limit. Move bulk loading into --setup, or use a smaller workload.");
}

// `offset` is that of the line, or of one of the sector's.
void Model::add_pieces(const Event &event, uint64_t store, uint64_t offset, Line &line)
{
    Content values{};
    overlay_store(event, offset, values);
    const uint64_t covered = bytes_in_line(event, offset);
    for (uint64_t i = 0; i < LINE_WORDS; i++) {
        const uint64_t word = (offset - line.offset) / WORD_BYTES + i;
        const auto bytes = static_cast<uint8_t>(covered >> i * WORD_BYTES);
        if (bytes == 0)
            continue;
        // A masked store may come in several events for one word, which is still atomic (P3).
        auto same = line.pieces.rbegin();
        while (same != line.pieces.rend() && same->store == store && same->word != word)
            ++same;
        if (same != line.pieces.rend() && same->store == store) {
            same->value = (same->value & ~byte_mask(bytes)) | values[i];
            same->bytes |= bytes;
            continue;
        }
        line.pieces.push_back({store, event.index, values[i], event.stack, event.thread,
                               static_cast<uint8_t>(word), bytes,
                               (event.flags & CL_STORE_NON_TEMPORAL) && !rules_.on_disk});
        pieces_++;
    }
}

void Model::complete_store(uint64_t events)
{
    if (open_lines_.empty())
        return;
    std::ranges::sort(open_lines_);
    open_lines_.erase(std::ranges::unique(open_lines_).begin(), open_lines_.end());
    Settling settling;
    for (const uint64_t offset : std::exchange(open_lines_, {}))
        select(offset, [](const Piece &piece) { return !piece.non_temporal; }, settling);
    settle(settling, open_store_, events);
}

void Model::fence(const Event &event) // P6
{
    std::vector<Promise> &promises = promises_[event.thread];
    std::ranges::sort(promises, {},
                      [](const Promise &p) { return std::pair(p.offset, ~p.flushed_before); });
    promises.erase(std::ranges::unique(promises, {}, &Promise::offset).begin(), promises.end());
    Settling settling;
    for (const Promise &promise : promises) {
        const auto completed = [&](const Piece &piece) {
            return piece.event < promise.flushed_before ||
                   (piece.non_temporal && piece.thread == event.thread);
        };
        select(promise.offset, completed, settling);
    }
    promises.clear();
    settle(settling, Moment::of(event), event.index);
}

void Model::sync(const Event &event) // P8
{
    const uint64_t end = event.range_end();
    Settling settling;
    for (auto at = pending_.lower_bound(event.offset & ~(line_bytes_ - 1));
         at != pending_.end() && at->first < end; ++at) {
        const auto within = [&](const Piece &piece) {
            const uint64_t word = at->first + piece.word * WORD_BYTES;
            return word < end && word + WORD_BYTES > event.offset;
        };
        select(at->first, within, settling);
    }
    settle(settling, Moment::of(event), event.index);
}

template <class Test> void Model::select(uint64_t offset, const Test &test, Settling &settling)
{
    const auto found = pending_.find(offset);
    if (found == pending_.end())
        return;
    const std::vector<Piece> &pieces = found->second.line.pieces;
    Marks marks(pieces.size());
    std::ranges::transform(pieces, marks.begin(), test);
    if (std::ranges::count(marks, 1) > 0)
        settling.emplace_back(&found->second, std::move(marks));
}

void Model::settle(Settling &settling, const Moment &before, uint64_t events)
{
    if (settling.empty())
        return;
    report(before, events);
    for (auto &[pending, marks] : settling) {
        Line &line = pending->line;
        for (size_t i = 0; i < marks.size(); i++) {
            const Piece &piece = line.pieces[i];
            if (marks[i] && (last_durable_.kind == 0 || piece.store > last_durable_.index))
                last_durable_ = {piece.store, CL_STORE, 0, piece.stack,
                                 line.offset + piece.word * WORD_BYTES};
        }
        line.settle(marks);
        pieces_ -= marks.size() - line.pieces.size();
        if (line.pieces.empty()) {
            const uint64_t offset = line.offset;
            undecided_.erase(offset);
            pending_.erase(offset);
        } else {
            note_change(*pending);
        }
    }
}

void Model::truncate(uint64_t end)
{
    for (auto at = pending_.lower_bound(end & ~(line_bytes_ - 1));
         at != pending_.end() && pool_of(at->first) == pool_of(end);) {
        Line &line = at->second.line;
        const auto remaining = [&](size_t word) {
            const uint64_t start = line.offset + word * WORD_BYTES;
            return static_cast<uint8_t>((1U << std::min(end - std::min(end, start), WORD_BYTES)) -
                                        1);
        };
        for (size_t word = 0; word < line.durable.words(); word++)
            line.durable[word] &= byte_mask(remaining(word));
        for (Piece &piece : line.pieces) {
            piece.bytes &= remaining(piece.word);
            piece.value &= byte_mask(piece.bytes);
        }
        pieces_ -= std::erase_if(line.pieces, [](const Piece &piece) { return piece.bytes == 0; });
        note_change(at->second);
        undecided_.erase(at->first);
        at = line.pieces.empty() ? pending_.erase(at) : std::next(at);
    }
}

void Model::note_change(Pending &pending)
{
    if (!std::exchange(pending.changed, true))
        changed_.push_back(pending.line.offset);
}

void Model::report(const Moment &before, uint64_t events)
{
    for (const uint64_t offset : changed_) {
        const auto found = pending_.find(offset);
        if (found == pending_.end() || !std::exchange(found->second.changed, false))
            continue;
        auto line = std::make_shared<const UndecidedLine>(
            found->second.line, undecided_.size() < LINES_WITH_OPTIONS_MAX);
        if (line->count() > 1)
            undecided_[offset] = std::move(line);
        else
            undecided_.erase(offset);
    }
    changed_.clear();

    CrashPoint point{
        .events = events, .before = before, .last_durable = last_durable_, .stores = stores_};
    memory_.locate(point);
    point.lines.reserve(undecided_.size());
    for (const auto &[offset, line] : undecided_)
        point.lines.push_back(line);
    sink_(std::move(point));
}

} // namespace crashline
