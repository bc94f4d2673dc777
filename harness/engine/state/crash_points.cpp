#include "crash_points.hpp"

#include <algorithm>

#include "trace.hpp"

namespace crashline
{

namespace
{

constexpr uint64_t PIECES_MAX = 1 << 25;
// With more lines than this, listing a line's options again is cheaper than keeping them all.
constexpr size_t LINES_WITH_OPTIONS_MAX = 1024;
// More pieces than this may be in lines that are never flushed, which must age to be set aside.
constexpr uint64_t PIECES_SKIPPED_MAX = 256;

} // namespace

CrashPoints::CrashPoints(const Rules &rules, Memory &memory, Sink sink,
                         SetAsideLines::IsUnread is_unread, IsSkipped is_skipped)
    : domain_(make_domain(rules.domain, *this)), line_bytes_(domain_->traits().line_bytes),
      tears_by_line_(rules.tears_by_line || !domain_->traits().stores_tear), memory_(memory),
      sink_(std::move(sink)), is_skipped_(std::move(is_skipped)), set_aside_(std::move(is_unread))
{
}

void CrashPoints::take(const Event &event)
{
    if (event.kind < FIRST_OPTIONAL_KIND && !event.continues_store())
        complete_instruction(event.index);
    domain_->take(event);
}

void CrashPoints::crash_before(const Moment &moment)
{
    complete_instruction(moment.index);
    report(moment, moment.index);
}

Line CrashPoints::line_at(uint64_t offset) const
{
    Line line{offset, {memory_.line(offset)}, {}, tears_by_line_};
    for (uint64_t done = LINE_BYTES; done < line_bytes_; done += LINE_BYTES)
        line.durable.rest.push_back(memory_.line(offset + done));
    return line;
}

void CrashPoints::add(const Event &store, Awaits awaits)
{
    const Piece piece{.store = numbers_.of(store),
                      .event = store.index,
                      .stack = store.stack,
                      .thread = store.thread,
                      .non_temporal = awaits == Awaits::FENCE,
                      .is_private = awaits == Awaits::FENCE};
    stores_++;
    each_line(store, [&](uint64_t offset) {
        // It must not overtake the stores to its line that are pending.
        if (awaits == Awaits::LATER_STORE && !pending_.contains(line_start(offset)))
            return;
        const auto [found, is_new] = pending_.try_emplace(line_start(offset));
        Pending &pending = found->second;
        if (is_new)
            pending.line = line_at(found->first);
        add_pieces(store, piece, offset, pending.line);
        note_change(pending);
        if (awaits == Awaits::NOTHING) {
            open_store_ = Moment::of(store);
            open_lines_.push_back(found->first);
        }
    });
    memory_.store(store);
    if (pieces_ > PIECES_MAX)
        throw Error("more than 33,554,432 stored words are waiting to become durable, which is the "
                    "limit. Move bulk loading into --setup, or use a smaller workload.");
}

// `piece` has what all the store's pieces share. `offset` is that of 64 bytes within the line.
void CrashPoints::add_pieces(const Event &event, Piece piece, uint64_t offset, Line &line)
{
    const uint64_t store = piece.store;
    Content values{};
    overlay_store(event, offset, values);
    const uint64_t covered = bytes_in_line(event, offset);
    const uint64_t sector = offset - offset % SECTOR_BYTES;
    piece.fills_sector = piece.non_temporal && event.offset <= sector &&
                         sector + SECTOR_BYTES <= event.offset + event.payload.size();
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
        piece.value = values[i];
        piece.word = word;
        piece.bytes = bytes;
        line.pieces.push_back(piece);
        pieces_++;
    }
}

void CrashPoints::complete_instruction(uint64_t events)
{
    if (open_lines_.empty())
        return;
    for (const uint64_t offset : std::exchange(open_lines_, {}))
        if (const auto found = pending_.find(offset); found != pending_.end())
            select(found->second, [](const Piece &piece) { return !piece.non_temporal; });
    settle_selected(open_store_, events);
}

bool CrashPoints::write_back(const Event &, const Selection &selection)
{
    const auto first = pending_.lower_bound(line_start(selection.start));
    return first != pending_.end() && first->first < selection.end;
}

void CrashPoints::make_durable(const Event &cause, std::span<Selection> selections)
{
    // A line may be flushed any number of times before a fence, and the last includes the others.
    const auto scope = [](const Selection &each) {
        return std::tuple(each.start, each.end, each.private_to, each.includes_shared);
    };
    std::ranges::sort(selections, {},
                      [&](const Selection &each) { return std::pair(scope(each), ~each.before); });
    const auto repeats = std::ranges::unique(selections, {}, scope);
    for (const Selection &selection : selections.first(selections.size() - repeats.size())) {
        for (auto at = pending_.lower_bound(line_start(selection.start));
             at != pending_.end() && at->first < selection.end; ++at) {
            select(at->second, [&](const Piece &piece) {
                const uint64_t word = at->first + piece.word * WORD_BYTES;
                return word < selection.end && word + WORD_BYTES > selection.start &&
                       selection.includes(piece.event, piece.is_private ? piece.thread : 0);
            });
        }
    }
    settle_selected(Moment::of(cause), cause.index);
}

void CrashPoints::share(uint32_t thread)
{
    for (auto &[offset, pending] : pending_)
        for (Piece &piece : pending.line.pieces)
            piece.is_private = piece.is_private && piece.thread != thread;
}

template <class Test> void CrashPoints::select(Pending &pending, const Test &test)
{
    const std::vector<Piece> &pieces = pending.line.pieces;
    for (size_t i = 0; i < pieces.size(); i++) {
        if (!test(pieces[i]))
            continue;
        if (pending.selected.empty()) {
            pending.selected.resize(pieces.size());
            selected_.push_back(&pending);
        }
        pending.selected[i] = 1;
    }
}

void CrashPoints::settle_selected(const Moment &before, uint64_t events)
{
    if (selected_.empty())
        return;
    report(before, events);
    std::ranges::sort(selected_, {}, [](const Pending *pending) { return pending->line.offset; });
    for (Pending *pending : std::exchange(selected_, {})) {
        Line &line = pending->line;
        Marks marks = std::exchange(pending->selected, {});
        for (size_t i = 0; i < marks.size(); i++) {
            const Piece &piece = line.pieces[i];
            if (marks[i] && (last_durable_.kind == 0 || piece.store > last_durable_.index))
                last_durable_ = {piece.store, CL_STORE, 0, piece.stack,
                                 line.offset + piece.word * WORD_BYTES};
        }
        line.settle(marks);
        set_aside_.release(line.offset);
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

void CrashPoints::truncate(const Event &resize)
{
    const uint64_t end = resize.offset;
    for (auto at = pending_.lower_bound(line_start(end));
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
        set_aside_.release(at->first);
        at = line.pieces.empty() ? pending_.erase(at) : std::next(at);
    }
}

void CrashPoints::note_change(Pending &pending)
{
    if (!std::exchange(pending.changed, true))
        changed_.push_back(pending.line.offset);
}

void CrashPoints::add_lines(CrashPoint &point)
{
    for (const uint64_t offset : changed_) {
        const auto found = pending_.find(offset);
        if (found == pending_.end() || !std::exchange(found->second.changed, false) ||
            set_aside_.follow(found->second.line))
            continue;
        auto line = std::make_shared<const UndecidedLine>(
            found->second.line, undecided_.size() < LINES_WITH_OPTIONS_MAX);
        if (line->count() > 1)
            undecided_[offset].line = std::move(line);
        else
            undecided_.erase(offset);
    }
    changed_.clear();

    point.lines.reserve(undecided_.size());
    for (auto at = undecided_.begin(); at != undecided_.end();) {
        Undecided &undecided = at->second;
        if (set_aside_.take_if_old(*undecided.line, undecided.age++)) {
            at = undecided_.erase(at);
        } else {
            point.lines.push_back(undecided.line);
            ++at;
        }
    }
    point.set_aside_states = set_aside_.states();
    point.set_aside_stacks = set_aside_.stacks();
}

void CrashPoints::report(const Moment &before, uint64_t events)
{
    CrashPoint point{
        .events = events, .before = before, .last_durable = last_durable_, .stores = stores_};
    if (!is_skipped_ || pieces_ > PIECES_SKIPPED_MAX || !is_skipped_(point)) {
        memory_.locate(point);
        add_lines(point);
    }
    sink_(std::move(point));
}

} // namespace crashline
