#include "lint.hpp"

#include <algorithm>
#include <bit>

namespace crashline
{

namespace
{

constexpr size_t PENDING_LINES_MAX = 1 << 24;
constexpr size_t SPARE_LINES_MAX = 4096;

uint64_t line_of(uint64_t offset)
{
    return offset - offset % LINE_BYTES;
}

// A bit for each byte of the line that lies in [start, end), which must overlap it.
uint64_t bits_within(uint64_t line, uint64_t start, uint64_t end)
{
    const uint64_t first = std::max(line, start) - line;
    return ~0ULL >> (LINE_BYTES - (std::min(LINE_BYTES, end - line) - first)) << first;
}

uint64_t first_byte(uint64_t bits)
{
    return std::countr_zero(bits);
}

uint64_t count_bytes(uint64_t bits)
{
    return std::popcount(bits);
}

} // namespace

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

void Linter::Ledger::add(const Note &note, uint64_t listed_max)
{
    const auto [entry, is_new] =
        summed.try_emplace({note.fault, note.stack, note.earlier_stack, note.routine}, note);
    entry->second.count += !is_new;
    entry->second.total_bytes += note.bytes;
    if (counts[static_cast<size_t>(note.fault)]++ < listed_max)
        listed.push_back(note);
}

void Linter::take(const Event &event, ThreadInfo thread)
{
    if (event.thread >= threads_.size())
        threads_.resize(event.thread + 1);
    Thread &ours = threads_[event.thread];
    if (event.kind == CL_STORE) {
        store(event, ours);
    } else if (event.kind == CL_FLUSH && !settings_.ignores_instructions) {
        totals_.flushes++;
        flush(event, line_of(event.offset), line_of(event.offset) + LINE_BYTES, ours);
    } else if (event.kind == CL_FENCE && !settings_.ignores_instructions) {
        fence(event, ours);
    } else if (event.kind == CL_SYNC) { // P8
        forget(event.offset, end_of(event));
    } else if (event.kind == CL_RESIZE) {
        resize(event);
    } else if (event.kind == CL_ANNOTATION) {
        annotation(event, ours, thread.pid);
    } else if (event.kind == CL_BASE) {
        base_ = event.offset;
    } else if ((event.kind == CL_MESSAGE || event.kind == CL_REPORT_NOW) && settings_.on_request) {
        settings_.on_request(event);
    }
}

// Without pools, a range may be as long as one of the recorder's spans.
uint64_t Linter::end_of(const Event &event) const
{
    return settings_.as_pmemcheck ? event.offset + event.payload_word(0) : event.range_end();
}

Linter::Line *Linter::find(uint64_t offset)
{
    if (!recent_ || offset != recent_offset_) {
        const auto found = lines_.find(offset);
        recent_ = found == lines_.end() ? nullptr : &found->second;
        recent_offset_ = offset;
    }
    return recent_;
}

Linter::Line &Linter::find_or_add(uint64_t offset)
{
    if (Line *line = find(offset))
        return *line;
    if (lines_.size() >= PENDING_LINES_MAX)
        throw Error("more than 1 GiB of the pool is waiting to become durable, which is the limit. "
                    "Move bulk loading into --setup, or use a smaller workload.");
    if (spare_lines_.empty()) {
        recent_ = &lines_[offset];
    } else {
        spare_lines_.back().key() = offset;
        recent_ = &lines_.insert(std::move(spare_lines_.back())).position->second;
        spare_lines_.pop_back();
    }
    recent_->address = offset + base_;
    return *recent_;
}

// Takes time in proportion to the range or to the pending lines, whichever is less.
template <class Visit> void Linter::each_pending(uint64_t start, uint64_t end, const Visit &visit)
{
    const uint64_t first = line_of(start);
    if (start >= end)
        return;
    if ((end - first - 1) / LINE_BYTES <= lines_.size()) {
        for (uint64_t done = 0; done < end - first; done += LINE_BYTES)
            visit(first + done, bits_within(first + done, start, end));
        return;
    }
    std::vector<uint64_t> offsets;
    for (const auto &[offset, line] : lines_)
        if (offset >= first && offset < end)
            offsets.push_back(offset);
    for (const uint64_t offset : offsets)
        visit(offset, bits_within(offset, start, end));
}

void Linter::store(const Event &event, Thread &thread)
{
    totals_.stores += !event.continues_store();
    if (event.offset == 0)
        totals_.signature = text_of(event.payload).substr(0, WORD_BYTES);
    if (std::exchange(thread.next_is_volatile, false)) {
        totals_.excused_bytes += event.payload.size();
        return;
    }
    if (!thread.transactions.empty() || settings_.transactions_only)
        check_transactions(event, thread);
    const uint64_t end = event.offset + event.payload.size();
    const bool bypasses = (event.flags & CL_STORE_NON_TEMPORAL) && !settings_.ignores_instructions;
    if (settings_.caches_survive && !bypasses) {
        forget(event.offset, end);
        return;
    }
    for (uint64_t offset = line_of(event.offset); offset < end; offset += LINE_BYTES) {
        const uint64_t bytes = bits_within(offset, event.offset, end);
        const uint64_t start = std::max(offset, event.offset);
        const uint8_t *content = &event.payload[start - event.offset];
        Line &line = find_or_add(offset);
        if (std::ranges::any_of(line.pieces, [&](const Piece &old) { return old.bytes & bytes; }))
            overwrite(line, bytes, content, event);
        std::memcpy(&line.content[start - offset], content,
                    std::min(end, offset + LINE_BYTES) - start);
        line.pieces.push_back({bytes, event.index, event.stack, bypasses ? event.thread : 0});
        if (bypasses) { // P7
            thread.promises.push_back({offset, bytes, event.index});
            thread.has_flushed = true;
        }
    }
}

void Linter::overwrite(Line &line, uint64_t bytes, const uint8_t *content, const Event &event)
{
    for (Piece &old : line.pieces) {
        const uint64_t both = old.bytes & bytes;
        if (both == 0)
            continue;
        bool unchanged = true;
        for (uint64_t rest = both; rest != 0 && unchanged; rest &= rest - 1)
            unchanged =
                line.content[first_byte(rest)] == content[first_byte(rest) - first_byte(bytes)];
        if (!unchanged || event.index - old.event >= settings_.rewrite_window)
            note({Fault::OVERWRITTEN_STORE, event.stack, old.stack,
                  line.address + first_byte(old.bytes), count_bytes(old.bytes), old.flusher != 0,
                  unchanged});
        old.bytes &= ~bytes;
    }
    std::erase_if(line.pieces, [](const Piece &piece) { return piece.bytes == 0; });
}

void Linter::flush(const Event &event, uint64_t start, uint64_t end, Thread &thread)
{
    thread.has_flushed = true;
    bool needed = false;
    each_pending(start, end, [&](uint64_t offset, uint64_t bytes) {
        needed = flush_line(event, offset, bytes, thread) || needed;
    });
    if (!needed)
        note({Fault::NEEDLESS_FLUSH, event.stack, 0, start + base_, end - start, false,
              event.kind == CL_ANNOTATION});
}

// Returns whether any of those bytes was pending.
bool Linter::flush_line(const Event &event, uint64_t offset, uint64_t bytes, Thread &thread)
{
    Line *line = find(offset);
    if (!line)
        return false;
    std::vector<Piece> &pieces = line->pieces;
    const auto covered = [&](const Piece &piece) { return (piece.bytes & bytes) != 0; };
    const auto fresh = [&](const Piece &piece) {
        return covered(piece) && piece.flusher != event.thread;
    };
    const bool helps = std::ranges::any_of(pieces, fresh);
    if (!helps && std::ranges::none_of(pieces, covered))
        return false;
    const bool is_immediate =
        event.kind == CL_FLUSH && event.flags == CL_CLFLUSH && !settings_.clflush_needs_fence;
    if (is_immediate) { // P4
        settle({offset, bytes, event.index});
        return true;
    }
    bool noted = false;
    for (size_t i = 0, count = pieces.size(); i < count; i++) {
        Piece &piece = pieces[i];
        if (fresh(piece)) { // P5
            Piece rest = piece;
            rest.bytes &= ~bytes;
            piece = {piece.bytes & bytes, piece.event, piece.stack, event.thread, event.stack};
            if (rest.bytes != 0)
                pieces.push_back(rest);
        } else if (covered(piece) && (settings_.as_pmemcheck || !(helps || noted))) {
            note({Fault::REDUNDANT_FLUSH, event.stack, piece.stack,
                  line->address + first_byte(piece.bytes), count_bytes(piece.bytes), true,
                  event.kind == CL_ANNOTATION});
            noted = true;
        }
    }
    if (helps)
        thread.promises.push_back({offset, bytes, event.index});
    return true;
}

void Linter::fence(const Event &event, Thread &thread) // P6
{
    if (event.flags == CL_LOCKED) {
        if (thread.promises.empty())
            return;
        const auto [known, is_new] = deliberate_.try_emplace(event.stack, true);
        if (is_new && settings_.is_deliberate)
            known->second = settings_.is_deliberate(event.stack);
        if (!known->second)
            return;
    } else if (!std::exchange(thread.has_flushed, false) && event.flags == CL_SFENCE) {
        note({Fault::NEEDLESS_FENCE, event.stack}); // mfence also orders loads, so may be needed
    }
    totals_.fences++;
    complete(thread);
}

void Linter::complete(Thread &thread)
{
    for (const Promise &promise : thread.promises)
        settle(promise);
    thread.promises.clear();
}

void Linter::settle(const Promise &promise)
{
    Line *line = find(promise.line);
    if (!line)
        return;
    for (Piece &piece : line->pieces)
        if (piece.event <= promise.last_event)
            piece.bytes &= ~promise.bytes;
    std::erase_if(line->pieces, [](const Piece &piece) { return piece.bytes == 0; });
    if (!line->pieces.empty())
        return;
    recent_ = nullptr;
    if (spare_lines_.size() < SPARE_LINES_MAX)
        spare_lines_.push_back(lines_.extract(promise.line));
    else
        lines_.erase(promise.line);
}

void Linter::forget(uint64_t start, uint64_t end)
{
    each_pending(start, end,
                 [&](uint64_t offset, uint64_t bytes) { settle({offset, bytes, UINT64_MAX}); });
}

void Linter::resize(const Event &event) // P11
{
    // A test that removes its pool when it is done must not thereby pass.
    const uint64_t end = pool_start(pool_of(event.offset) + 1);
    if (event.flags == CL_REMOVED) {
        add_pending(ledger_, {}, event.offset, end);
        ignored_.remove(event.offset, end);
    }
    forget(event.offset, end);
}

void Linter::annotation(const Event &event, Thread &thread, uint32_t pid)
{
    const bool is_claim = event.flags >= CL_CLAIMED_FLUSH && settings_.as_pmemcheck;
    if (event.flags > CL_TX_IGNORE && !is_claim)
        return;
    const uint64_t end = end_of(event);
    if (event.flags == CL_REGISTERED)
        totals_.registrations++;
    else if (event.flags == CL_VOLATILE)
        thread.next_is_volatile = true;
    else if (event.flags == CL_SET_CLEAN)
        each_pending(event.offset, std::min(end, UINT64_MAX - LINE_BYTES),
                     [&](uint64_t offset, uint64_t bytes) {
                         if (const Line *line = find(offset))
                             for (const Piece &piece : line->pieces)
                                 totals_.excused_bytes += count_bytes(piece.bytes & bytes);
                         settle({offset, bytes, UINT64_MAX});
                     });
    else if (event.flags == CL_TX_IGNORE)
        ignored_.add({event.offset, end, event.stack});
    else if (event.flags == CL_CLAIMED_FLUSH && settings_.aligns_claims)
        flush(event, line_of(event.offset), line_of(end + LINE_BYTES - 1), thread);
    else if (event.flags == CL_CLAIMED_FLUSH)
        flush(event, event.offset, end, thread);
    else if (event.flags == CL_CLAIMED_FENCE)
        complete(thread);
    else
        transaction(event, thread, {pid, event.payload_word(1)});
}

void Linter::transaction(const Event &event, Thread &thread, TransactionId id)
{
    if (event.flags == CL_TX_BEGIN &&
        transactions_.try_emplace(id, Transaction{event.stack}).second)
        totals_.transactions++;
    const auto found = transactions_.find(id);
    if (found == transactions_.end()) // begun before a fork, and so the parent's
        return;
    Transaction &ours = found->second;
    const uint64_t end = end_of(event);
    if (event.flags == CL_TX_BEGIN || event.flags == CL_TX_JOIN) {
        ours.nesting += event.flags == CL_TX_BEGIN;
        std::erase(thread.transactions, id);
        thread.transactions.push_back(id);
        if (std::ranges::count(ours.threads, event.thread) == 0)
            ours.threads.push_back(event.thread);
    } else if (event.flags == CL_TX_LEAVE) {
        std::erase(thread.transactions, id);
    } else if (event.flags == CL_TX_END && --ours.nesting == 0) {
        for (const uint32_t member : ours.threads)
            std::erase(threads_[member].transactions, id);
        transactions_.erase(found);
    } else if (event.flags == CL_TX_REMOVE) {
        ours.ranges.remove(event.offset, end);
    } else if (event.flags == CL_TX_ADD) {
        for (const auto &[other_id, other] : transactions_)
            if (const auto *theirs = other.ranges.within(event.offset, end);
                theirs && other_id != id)
                note({.fault = Fault::OVERLAPPING_TRANSACTIONS,
                      .stack = event.stack,
                      .earlier_stack = theirs->stack,
                      .address = event.offset + base_,
                      .bytes = end - event.offset,
                      .transaction = id.second,
                      .earlier_address = theirs->start + base_,
                      .earlier_bytes = theirs->end - theirs->start,
                      .earlier_transaction = other_id.second});
        ours.ranges.add({event.offset, end, event.stack});
    }
}

void Linter::check_transactions(const Event &event, const Thread &thread)
{
    const uint64_t end = event.offset + event.payload.size();
    for (uint64_t at = event.offset; at < end;) {
        const Ranges::Range *range = ignored_.within(at, at + 1);
        for (size_t i = 0; !range && i < thread.transactions.size(); i++)
            range = transactions_.at(thread.transactions[i]).ranges.within(at, at + 1);
        if (!range) {
            const uint32_t begun = thread.transactions.empty()
                                       ? 0
                                       : transactions_.at(thread.transactions.back()).stack;
            note({Fault::OUTSIDE_TRANSACTION, event.stack, begun, event.offset + base_,
                  event.payload.size()});
            return;
        }
        at = range->end;
    }
}

void Linter::add_pending(Ledger &ledger, const std::vector<uint32_t> &places, uint64_t start,
                         uint64_t end) const
{
    const auto place = [&](uint32_t stack) {
        return stack < places.size() ? places[stack] : stack;
    };
    std::vector<std::pair<uint64_t, const Line *>> lines;
    lines.reserve(lines_.size());
    for (const auto &[offset, line] : lines_)
        if (offset >= start && offset < end)
            lines.emplace_back(offset, &line);
    std::ranges::sort(lines);

    Note run{};
    for (const auto &[offset, line] : lines) {
        for (uint64_t byte = 0, length = 0; byte < LINE_BYTES; byte += length) {
            const auto piece = std::ranges::find_if(
                line->pieces, [&](const Piece &each) { return (each.bytes >> byte & 1) != 0; });
            length = piece == line->pieces.end() ? 1 : std::countr_one(piece->bytes >> byte);
            if (piece == line->pieces.end())
                continue;
            const Fault fault = piece->flusher ? Fault::MISSING_FENCE : Fault::MISSING_FLUSH;
            if (run.bytes > 0 && run.address + run.bytes == line->address + byte &&
                run.fault == fault && place(run.stack) == place(piece->stack)) {
                run.bytes += length;
                continue;
            }
            if (run.bytes > 0)
                ledger.add(run, settings_.listed_max);
            run = {fault,  piece->stack,       piece->flush_stack, line->address + byte,
                   length, piece->flusher != 0};
        }
    }
    if (run.bytes > 0)
        ledger.add(run, settings_.listed_max);
}

Linter::Notes Linter::notes(const std::vector<uint32_t> &places) const
{
    Ledger ledger = ledger_;
    add_pending(ledger, places, 0, UINT64_MAX);
    for (const auto &[id, open] : transactions_)
        ledger.add({.fault = Fault::OPEN_TRANSACTION,
                    .stack = open.stack,
                    .transaction = id.second,
                    .nesting = open.nesting},
                   settings_.listed_max);
    Notes notes{.listed = std::move(ledger.listed)};
    for (const auto &[key, note] : ledger.summed)
        notes.summed.push_back(note);
    return notes;
}

} // namespace crashline
