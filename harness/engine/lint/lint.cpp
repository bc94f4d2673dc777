#include "lint.hpp"

#include <algorithm>
#include <bit>

namespace crashline
{

namespace
{

constexpr size_t PENDING_LINES_MAX = 1 << 24;
constexpr size_t SPARE_LINES_MAX = 4096;

// A bit for each byte of the line that lies in [start, end), which must overlap it.
uint64_t bits_within(uint64_t line, uint64_t start, uint64_t end)
{
    const uint64_t first = std::max(line, start) - line;
    return ~0ULL >> (LINE_BYTES - (std::min(LINE_BYTES, end - line) - first)) << first;
}

bool is_clflush(const Event &event)
{
    return event.kind == CL_FLUSH && event.flags == CL_CLFLUSH;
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

void Linter::NoteTable::add(const Note &note, uint64_t listed_max)
{
    const auto [entry, is_new] =
        summed.try_emplace({note.fault, note.stack, note.earlier_stack, note.routine}, note);
    entry->second.count += !is_new;
    entry->second.total_bytes += note.bytes;
    if (counts[static_cast<size_t>(note.fault)]++ < listed_max)
        listed.push_back(note);
}

Linter::Linter(LintSettings settings)
    : settings_(std::move(settings)), domain_(make_domain(settings_.domain, *this))
{
    if (!domain_->traits().has_flushes)
        settings_.ignores_instructions = true;
}

void Linter::take(const Event &event, ThreadInfo thread)
{
    if (event.thread >= threads_.size()) {
        take_first_of_thread(event, thread);
    } else if (event.kind == CL_STORE && is_plain_store(event)) {
        totals_.stores++;
        domain_->take(event);
    } else if (event.kind == CL_FLUSH) {
        flush(event);
    } else if (event.kind == CL_FENCE) {
        fence(event, threads_[event.thread]);
    } else {
        take_other(event, thread.pid);
    }
}

void Linter::take_first_of_thread(const Event &event, ThreadInfo thread)
{
    threads_.resize(event.thread + 1);
    take(event, thread);
}

// Whether `store` would do nothing with it but count it and pass it on.
bool Linter::is_plain_store(const Event &event) const
{
    if (event.flags != 0 || event.offset == 0 || settings_.transactions_only)
        return false;
    if (settings_.keeps_stores_apart && event.payload.size() > WORD_BYTES)
        return false;
    const Thread &thread = threads_[event.thread];
    return thread.transactions.empty() && !thread.next_is_volatile && !thread.has_unfenced_clflush;
}

void Linter::take_other(const Event &event, uint32_t pid)
{
    Thread &thread = threads_[event.thread];
    if (event.kind == CL_STORE) {
        store(event, thread);
    } else if (event.kind == CL_ANNOTATION) {
        annotation(event, thread, pid);
    } else if (event.kind == CL_BASE) {
        base_ = event.offset;
    } else if ((event.kind == CL_MESSAGE || event.kind == CL_REPORT_NOW) && settings_.on_request) {
        settings_.on_request(event);
    } else {
        follow_mapping(event);
        domain_->take(event);
    }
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
    recent_->stored = 0;
    return *recent_;
}

template <class Visit> void Linter::each_pending(uint64_t start, uint64_t end, const Visit &visit)
{
    if (end - start == LINE_BYTES && start == line_of(start))
        visit(start, ~0ULL);
    else if (start < end)
        each_pending_in_range(start, end, visit);
}

// Takes time in proportion to the range or to the pending lines, whichever is less.
template <class Visit> void Linter::each_pending_in_range(uint64_t start, uint64_t end, Visit visit)
{
    const uint64_t first = line_of(start);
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
    if (thread.has_unfenced_clflush)
        check_clflush_order(event, thread);
    Event part = event;
    if (settings_.ignores_instructions)
        part.flags &= ~CL_STORE_NON_TEMPORAL;
    // pmemcheck counts each word of a vector store.
    const size_t size = event.payload.size();
    const bool splits = settings_.as_pmemcheck && !(event.flags & CL_STORE_KERNEL);
    const size_t part_bytes = splits ? WORD_BYTES : size;
    for (size_t done = 0; done < size; done += part_bytes) {
        part.offset = event.offset + done;
        part.payload = event.payload.subspan(done, std::min(part_bytes, size - done));
        if (!thread.transactions.empty() || settings_.transactions_only)
            check_transactions(part, thread);
        domain_->take(part);
    }
}

void Linter::add(const Event &store, Awaits awaits)
{
    const uint64_t end = store.offset + store.payload.size();
    const bool is_pending = awaits != Awaits::NOTHING && awaits != Awaits::LATER_STORE;
    if (store.role() == CL_STORE_NAME || store.role() == CL_STORE_SIZE) {
        change_file(store, is_pending);
        return;
    }
    if (!is_pending) {
        remove({store.offset, end});
        return;
    }
    const uint32_t owner = awaits == Awaits::FENCE ? store.thread : 0;
    if (owner != 0) {
        threads_[owner].has_flushed = threads_[owner].awaits_fence = true;
        check_mapping(store);
    }
    for (uint64_t offset = line_of(store.offset); offset < end; offset += LINE_BYTES) {
        const uint64_t bytes = bits_within(offset, store.offset, end);
        const uint64_t start = std::max(offset, store.offset);
        const uint8_t *content = &store.payload[start - store.offset];
        Line &line = find_or_add(offset);
        // Stores to a line are mostly to different bytes, so the pieces are seldom searched.
        if (line.stored & bytes)
            overwrite(line, bytes, content, store);
        line.stored |= bytes;
        std::memcpy(&line.content[start - offset], content,
                    std::min(end, offset + LINE_BYTES) - start);
        line.pieces.push_back({bytes, store.index, store.stack, owner, owner});
    }
}

void Linter::change_file(const Event &store, bool is_pending)
{
    if (!files_)
        return;
    for (const uint32_t nameless : files_->add(store, is_pending))
        remove({files_->bytes_of(nameless).start, files_->bytes_of(nameless).end});
    const uint32_t number = ChangeWord::of(store.payload_word(0)).change;
    const FileChange &change = files_->tree().changes[number];
    if (change.kind != CL_LINK && change.kind != CL_RENAME && change.kind != CL_EXCHANGE)
        return;
    for (const auto [name, file] : change.bindings)
        if (const auto stack = file == NO_FILE ? std::nullopt : pending_in_file(file, true))
            note({.fault = Fault::RENAMED_BEFORE_SYNC,
                  .stack = store.stack,
                  .earlier_stack = *stack,
                  .change = number});
}

std::optional<uint32_t> Linter::pending_in_file(uint32_t file, bool counts_size) const
{
    const Extent bytes = files_->bytes_of(file);
    for (uint64_t offset = bytes.start; offset < bytes.end && !lines_.empty(); offset += LINE_BYTES)
        if (const auto line = lines_.find(offset);
            line != lines_.end() && !line->second.pieces.empty())
            return line->second.pieces[0].stack;
    const FileChecks::Change *size = counts_size ? files_->pending_size(file) : nullptr;
    return size ? std::optional(size->stack) : std::nullopt;
}

// A file whose bytes are not durable either has been reported for those.
void Linter::add_pending_changes(NoteTable &table) const
{
    if (!files_)
        return;
    for (const FileChecks::Change &change : files_->pending_names())
        table.add({.fault = Fault::UNSYNCED_NAME, .stack = change.stack, .change = change.number},
                  settings_.listed_max);
    for (const FileChecks::Change &change : files_->pending_sizes())
        if (!pending_in_file(files_->tree().changes[change.number].file, false))
            table.add(
                {.fault = Fault::UNSYNCED_SIZE, .stack = change.stack, .change = change.number},
                settings_.listed_max);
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
            note({Fault::OVERWRITTEN_STORE, event.stack, old.stack, line.address + first_byte(both),
                  count_bytes(both), old.flusher != 0, unchanged});
        old.bytes &= ~bytes;
    }
    std::erase_if(line.pieces, [](const Piece &piece) { return piece.bytes == 0; });
}

void Linter::flush(const Event &event)
{
    if (settings_.ignores_instructions)
        return;
    totals_.flushes++;
    if (settings_.clflush_needs_fence) {
        Event weak = event;
        weak.flags = CL_CLFLUSHOPT;
        domain_->take(weak);
    } else {
        domain_->take(event);
    }
}

void Linter::claimed_flush(const Event &event)
{
    Event flush = event;
    uint64_t end = event.range_end();
    if (settings_.aligns_claims) {
        flush.offset = line_of(event.offset);
        end = line_of(end + LINE_BYTES - 1);
    }
    const uint64_t length = end - flush.offset;
    flush.kind = CL_RANGE_FLUSH;
    flush.payload = {reinterpret_cast<const uint8_t *>(&length), sizeof length};
    domain_->take(flush);
}

bool Linter::write_back(const Event &flush, const Selection &selection)
{
    Thread &thread = threads_[flush.thread];
    thread.has_flushed = true;
    bool needed = false;
    each_pending(selection.start, selection.end, [&](uint64_t offset, uint64_t bytes) {
        if (Line *line = find(offset))
            needed = flush_line(flush, selection, *line, bytes) || needed;
    });
    if (!needed) {
        note({Fault::NEEDLESS_FLUSH, flush.stack, 0, selection.start + base_,
              selection.end - selection.start, false, flush.kind == CL_RANGE_FLUSH});
        return false;
    }
    check_mapping(flush);
    if (is_clflush(flush)) {
        thread.has_unfenced_clflush = !settings_.as_pmemcheck;
        thread.clflush_stack = flush.stack;
        thread.clflush_line = selection.start;
    } else {
        thread.awaits_fence = true;
    }
    return true;
}

// Marks the selected stores to those bytes as flushed, and returns whether there were any.
bool Linter::flush_line(const Event &event, const Selection &selection, Line &line, uint64_t bytes)
{
    std::vector<Piece> &pieces = line.pieces;
    const auto covered = [&](const Piece &piece) {
        return (piece.bytes & bytes) != 0 && selection.includes(piece.event, piece.owner);
    };
    const auto fresh = [&](const Piece &piece) {
        return piece.flusher != event.thread && covered(piece);
    };
    const bool helps = std::ranges::any_of(pieces, fresh);
    if (!helps && std::ranges::none_of(pieces, covered))
        return false;
    // A clflush does not wait for a fence, so it is not redundant, though pmemcheck counts it.
    if (settings_.as_pmemcheck || !(helps || is_clflush(event))) {
        std::vector<Piece> repeated;
        std::ranges::copy_if(pieces, std::back_inserter(repeated),
                             [&](const Piece &piece) { return covered(piece) && !fresh(piece); });
        note_redundant(event, line, repeated);
    }
    if (is_clflush(event))
        return true;
    for (size_t i = 0, count = pieces.size(); i < count; i++) {
        Piece &piece = pieces[i];
        if (fresh(piece)) {
            if (const uint64_t rest = piece.bytes & ~bytes) {
                pieces.push_back(piece);
                pieces.back().bytes = rest;
            }
            pieces[i].bytes &= bytes;
            pieces[i].flusher = event.thread;
            pieces[i].flush_stack = event.stack;
        }
    }
    return true;
}

// Lint counts the flush once. pmemcheck counts each store, and neighbours from one place as one.
void Linter::note_redundant(const Event &flush, const Line &line, std::span<Piece> stores)
{
    if (!settings_.as_pmemcheck)
        stores = stores.first(1);
    std::ranges::sort(stores, {}, [](const Piece &piece) { return first_byte(piece.bytes); });
    for (size_t i = 0; i < stores.size(); i++) {
        const Piece &store = stores[i];
        if (!settings_.keeps_stores_apart && i + 1 < stores.size() &&
            stores[i + 1].stack == store.stack && (store.bytes << 1 & stores[i + 1].bytes) != 0) {
            stores[i + 1].bytes |= store.bytes;
            continue;
        }
        note({Fault::REDUNDANT_FLUSH, flush.stack, store.stack,
              line.address + first_byte(store.bytes), count_bytes(store.bytes), true,
              flush.kind == CL_RANGE_FLUSH});
    }
}

void Linter::fence(const Event &event, Thread &thread)
{
    if (settings_.ignores_instructions)
        return;
    thread.has_unfenced_clflush = false;
    if (event.flags == CL_LOCKED) {
        if (!thread.awaits_fence)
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
    thread.awaits_fence = false;
    domain_->take(event);
}

void Linter::make_durable(const Event &, std::span<Selection> selections)
{
    for (const Selection &selection : selections) {
        remove(selection);
        if (files_)
            files_->make_durable(selection);
    }
}

void Linter::remove(const Selection &selection)
{
    if (lines_.empty())
        return;
    each_pending(selection.start, selection.end, [&](uint64_t offset, uint64_t bytes) {
        remove_in_line(selection, offset, bytes);
    });
}

void Linter::remove_in_line(const Selection &selection, uint64_t offset, uint64_t bytes)
{
    Line *line = find(offset);
    if (!line)
        return;
    uint64_t left = 0;
    for (Piece &piece : line->pieces) {
        if (selection.includes(piece.event, piece.owner))
            piece.bytes &= ~bytes;
        left |= piece.bytes;
    }
    if (left != 0) {
        std::erase_if(line->pieces, [](const Piece &piece) { return piece.bytes == 0; });
        return;
    }
    line->pieces.clear();
    recent_ = nullptr;
    if (spare_lines_.size() < SPARE_LINES_MAX)
        spare_lines_.push_back(lines_.extract(offset));
    else
        lines_.erase(offset);
}

void Linter::share(uint32_t thread)
{
    for (auto &[offset, line] : lines_)
        for (Piece &piece : line.pieces)
            if (piece.owner == thread)
                piece.owner = 0;
}

void Linter::follow_mapping(const Event &event)
{
    if (event.kind == CL_MAP && event.payload.size() >= 3 * WORD_BYTES &&
        (event.payload_word(2) & CL_MAP_SPARSE_WITHOUT_MAP_SYNC))
        without_map_sync_.add({event.offset, event.range_end(), 0});
    else if (event.kind == CL_UNMAP || event.kind == CL_SYNC)
        without_map_sync_.remove(event.offset, event.range_end());
}

// The event is a flush or a non-temporal store. Each mapping is reported once.
void Linter::check_mapping(const Event &event)
{
    if (without_map_sync_.empty())
        return;
    if (const Ranges::Range *range = without_map_sync_.within(event.offset, event.offset + 1)) {
        note({Fault::MAPPING_WITHOUT_MAP_SYNC, event.stack});
        without_map_sync_.remove(range->start, range->end);
    }
}

void Linter::check_clflush_order(const Event &store, Thread &thread)
{
    if (line_of(store.offset) == thread.clflush_line)
        return;
    thread.has_unfenced_clflush = false;
    if (!(store.flags & (CL_STORE_ATOMIC | CL_STORE_KERNEL)))
        note({Fault::UNFENCED_CLFLUSH, thread.clflush_stack});
}

void Linter::truncate(const Event &resize)
{
    // A test that removes its pool when it is done must not thereby pass.
    const uint64_t end = pool_start(pool_of(resize.offset) + 1);
    if (resize.flags == CL_REMOVED) {
        add_pending(note_table_, {}, resize.offset, end);
        ignored_.remove(resize.offset, end);
    }
    remove({resize.offset, end});
}

void Linter::annotation(const Event &event, Thread &thread, uint32_t pid)
{
    const bool is_claim = event.flags >= CL_CLAIMED_FLUSH && settings_.as_pmemcheck;
    if (event.flags > CL_TX_IGNORE && !is_claim)
        return;
    const uint64_t end = event.range_end();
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
                         remove_in_line({}, offset, bytes);
                     });
    else if (event.flags == CL_TX_IGNORE)
        ignored_.add({event.offset, end, event.stack});
    else if (event.flags == CL_CLAIMED_FLUSH)
        claimed_flush(event);
    else if (event.flags == CL_CLAIMED_FENCE)
        domain_->take({.kind = CL_FENCE, .thread = event.thread, .index = event.index});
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
    const uint64_t end = event.range_end();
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

void Linter::add_pending(NoteTable &table, const std::vector<uint32_t> &places, uint64_t start,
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
    uint64_t run_event = 0;
    for (const auto &[offset, line] : lines) {
        for (uint64_t byte = 0, length = 0; byte < LINE_BYTES; byte += length) {
            const auto piece = std::ranges::find_if(
                line->pieces, [&](const Piece &each) { return (each.bytes >> byte & 1) != 0; });
            length = piece == line->pieces.end() ? 1 : std::countr_one(piece->bytes >> byte);
            if (piece == line->pieces.end())
                continue;
            const Fault fault = piece->flusher ? Fault::MISSING_FENCE : Fault::MISSING_FLUSH;
            const bool is_one_store = piece->event == run_event && run.bytes + length <= WORD_BYTES;
            if (run.bytes > 0 && run.address + run.bytes == line->address + byte &&
                run.fault == fault && place(run.stack) == place(piece->stack) &&
                (is_one_store || !settings_.keeps_stores_apart)) {
                run.bytes += length;
                if (settings_.as_pmemcheck && piece->event > run_event) { // it names the last store
                    run.stack = piece->stack;
                    run_event = piece->event;
                }
                continue;
            }
            if (run.bytes > 0)
                table.add(run, settings_.listed_max);
            run = {fault,  piece->stack,       piece->flush_stack, line->address + byte,
                   length, piece->flusher != 0};
            run_event = piece->event;
        }
    }
    if (run.bytes > 0)
        table.add(run, settings_.listed_max);
}

Linter::Notes Linter::notes(const std::vector<uint32_t> &places) const
{
    NoteTable table = note_table_;
    add_pending(table, places, 0, UINT64_MAX);
    add_pending_changes(table);
    for (const auto &[id, open] : transactions_)
        table.add({.fault = Fault::OPEN_TRANSACTION,
                   .stack = open.stack,
                   .transaction = id.second,
                   .nesting = open.nesting},
                  settings_.listed_max);
    Notes notes{.listed = std::move(table.listed)};
    for (const auto &[key, note] : table.summed)
        notes.summed.push_back(note);
    return notes;
}

} // namespace crashline
