#include "search.hpp"

#include <algorithm>

#include "restriction.hpp"

namespace crashline
{

namespace
{

// None of these depends on the number of workers, so neither do the findings.
constexpr size_t POINTS_AT_ONCE = 256;
constexpr size_t EARLIER_POINTS_AT_ONCE = 32;
constexpr size_t LINES_AT_ONCE = 1 << 16;
// Each costs several hangs.
constexpr unsigned RESUMPTIONS_MAX = 16;
constexpr unsigned RESUMPTIONS_WITHOUT_CULPRIT_MAX = 6;

} // namespace

void Search::Footprint::add(const Reads &more)
{
    if (!reads || !more) {
        reads.reset();
        return;
    }
    for (Read read : *more) {
        uint8_t &bytes = known[read.word];
        read.bytes &= ~bytes;
        bytes |= read.bytes;
        if (read.bytes != 0)
            reads->push_back(read);
    }
}

bool Search::add(CrashPoint &&point, std::optional<size_t> number)
{
    batch_lines_ += point.overlay.size();
    for (const LineRef &line : point.lines)
        batch_lines_ += 1 + (line.use_count() <= 2 ? line->count() / 16 : 0);
    batch_.push_back({.result = {.point = std::move(point)}, .number = number});
    return batch_.size() >= POINTS_AT_ONCE || batch_lines_ >= LINES_AT_ONCE;
}

bool Search::add_earlier(CrashPoint &&point)
{
    if (!formatting_->is_over())
        earlier_points_.push_back(std::move(point));
    return earlier_points_.size() >= EARLIER_POINTS_AT_ONCE;
}

bool Search::add_earlier_end()
{
    follow_earlier_points();
    formatting_->end();
    return false;
}

bool Search::examine()
{
    follow_earlier_points();
    if (formatting_)
        context_.oracle.patience().allow_presuming(context_.settings.presumes_hangs &&
                                                   formatting_->is_over());
    search_batch();
    for (Entry &entry : batch_) {
        const PointResult &result = entry.result;
        if (formatting_ && result.covered > 0)
            entry.blame.excuse = formatting_->follow(result.point, result.passing);
        entry.blame.previous = previous_cause_;
        entry.blame.confirms_variants = context_.settings.past_findings;
        previous_cause_ = explain(entry, result);
    }
    if (context_.settings.past_findings || context_.settings.presumes_hangs)
        for (bool tried = true; tried;)
            tried = retry_with_culprits_kept();
    bool is_exhaustive = true;
    for (const Entry &entry : batch_) {
        count(entry);
        is_exhaustive = is_exhaustive && entry.result.exhaustive;
    }
    batch_.clear();
    batch_lines_ = 0;
    return is_exhaustive;
}

// The state with nothing lost is enough: if it fails where another passes, the point's own shard
// has a finding.
void Search::follow_earlier_points()
{
    std::vector<Crash> crashes;
    crashes.reserve(earlier_points_.size());
    for (const CrashPoint &point : earlier_points_)
        crashes.push_back({.point = &point});
    const std::vector<OutcomeId> outcomes = context_.oracle.answer(crashes);
    for (size_t i = 0; i < crashes.size() && outcomes[i] != NO_OUTCOME; i++) {
        const bool fails = is_failure(context_.judge(earlier_points_[i], outcomes[i]));
        formatting_->follow(earlier_points_[i], fails ? std::nullopt : std::optional(crashes[i]));
    }
    earlier_points_.clear();
}

void Search::search_batch()
{
    std::vector<PointResult *> results;
    for (Entry &entry : batch_) {
        const CrashPoint &point = entry.result.point;
        // Losing those stores again would only spend more timeouts.
        entry.awaits_retry = (context_.settings.past_findings || context_.resumptions > 0) &&
                             pieces_from(point, context_.blame.hang_culprits(point)) > 0;
        if (!entry.awaits_retry)
            results.push_back(&entry.result);
    }
    if (context_.oracle.stop() == Stop::NOT_STOPPED)
        context_.strategy.search(results, context_.oracle, *this);
}

// `tried` is the entry's own result, or that of a retry.
std::optional<size_t> Search::explain(Entry &entry, const PointResult &tried)
{
    const CrashPoint &point = entry.result.point;
    const std::vector<Cause> &causes = context_.blame.causes();
    std::optional<size_t> lasting;
    const auto tears = [&](const auto &failure) {
        return context_.settings.is_of_kernel && tears_a_sector(failure.first);
    };
    const bool only_tears_fail = std::ranges::all_of(tried.failures, tears);
    for (const auto &failure : tried.failures) {
        // A sector that must not be lost whole must not be lost in part either.
        if (!only_tears_fail && tears(failure))
            continue;
        const auto &[crash, outcome] = failure;
        const Crash state = crash.point == &point ? crash : at_original(crash, point);
        if (entry.blame.excuse.covers(state, context_.oracle.outcome(outcome))) {
            context_.coverage.formatting_failures++;
            continue;
        }
        context_.coverage.failing_segments.insert(point.segment);
        if (!only_tears_fail)
            context_.coverage.failing_with_whole_sectors.insert(point.segment);
        if (!context_.settings.blames)
            continue;
        entry.awaits_retry = context_.settings.past_findings && !tried.exhaustive;
        entry.blame.is_exhaustive = entry.result.exhaustive;
        const size_t cause = context_.blame.consider(state, outcome, entry.blame);
        if (context_.oracle.outcome(outcome).status == HUNG && !causes[cause].lost_culprit())
            entry.always_hangs = !context_.settings.past_findings;
        // A failure that needs no lost store is the one that outlasts this crash point.
        if (!lasting || causes[*lasting].lost_culprit() || !causes[cause].lost_culprit())
            lasting = cause;
    }
    return lasting;
}

// Lets the oracle go on if its hangs were traced to stores that can be kept from now on, or if the
// crash points that hang can be left.
bool Search::resume_after_hangs()
{
    if (context_.oracle.stop() != Stop::HANGS || context_.resumptions >= RESUMPTIONS_MAX)
        return false;
    const bool can_leave_points = context_.resumptions < RESUMPTIONS_WITHOUT_CULPRIT_MAX &&
                                  std::ranges::any_of(batch_, &Entry::always_hangs);
    if (!context_.blame.take_new_hang_culprits() && !can_leave_points)
        return false;
    context_.resumptions++;
    context_.oracle.forgive_hangs();
    return true;
}

// Returns whether there was anything to retry.
bool Search::retry_with_culprits_kept()
{
    const bool was_cut_short = resume_after_hangs();
    if (context_.oracle.stop() != Stop::NOT_STOPPED)
        return false;
    std::vector<Entry *> entries;
    std::deque<PointResult> retries;
    std::vector<PointResult *> results;
    for (Entry &entry : batch_) {
        if (entry.result.exhaustive || entry.always_hangs || !(entry.awaits_retry || was_cut_short))
            continue;
        const StackSet &culprits = context_.settings.past_findings
                                       ? context_.blame.culprits(entry.result.point)
                                       : context_.blame.hang_culprits(entry.result.point);
        const size_t pieces = pieces_from(entry.result.point, culprits);
        // With no further store to keep, this retry is the last, and no failure may end it early.
        const bool is_last = std::exchange(entry.pieces_kept, pieces) == pieces && !was_cut_short;
        if (is_last && entry.result.failures_wanted == UINT64_MAX)
            continue;
        entry.result.failures_wanted = is_last ? UINT64_MAX : FAILURES_PER_LARGE_POINT;
        entry.awaits_retry = false;
        entries.push_back(&entry);
        retries.push_back({.point = keeping_stores_from(entry.result.point, culprits),
                           .failures_wanted = entry.result.failures_wanted});
        results.push_back(&retries.back());
    }
    context_.strategy.search(results, context_.oracle, *this);

    for (size_t i = 0; i < entries.size(); i++) {
        PointResult &result = entries[i]->result;
        explain(*entries[i], retries[i]);
        if (result.covered < retries[i].covered)
            result.covered = retries[i].covered;
        result.exhaustive = retries[i].exhaustive && entries[i]->pieces_kept == 0;
        result.complete_on_trust = retries[i].complete_on_trust && entries[i]->pieces_kept == 0;
    }
    return !entries.empty();
}

void Search::count(const Entry &entry)
{
    const PointResult &result = entry.result;
    const bool is_exhaustive = result.exhaustive && !result.has_unsearched_recovery;
    if (!entry.number) {
        context_.coverage.count_point(result.point);
        context_.coverage.covered += result.covered;
        if (!is_exhaustive)
            context_.coverage.count_bounded(result.point.segment);
        return;
    }
    Level level = context_.oracle.stop() == Stop::NOT_STOPPED ? level_ : Level::NONE;
    if (context_.settings.completes_points && result.complete_on_trust)
        level = Level::CHECKSUMS;
    if (context_.settings.completes_points && is_exhaustive)
        level = Level::EXHAUSTIVE;
    context_.points.raise(*entry.number, level, result.covered);
}

bool Search::passes(const PointResult &result, OutcomeId outcome) const
{
    return context_.judge(result.point, outcome) == Verdict::PASS;
}

bool Search::judge(PointResult &result, const Crash &crash, OutcomeId outcome)
{
    const Verdict verdict = context_.judge(result.point, outcome);
    context_.coverage.undecided += verdict == Verdict::UNDECIDED;
    if (is_failure(verdict))
        result.failures.emplace_back(crash, outcome);
    else if (!result.passing)
        result.passing = crash;
    return verdict == Verdict::PASS;
}

void Search::add_state(PointResult &result, const Crash &crash, OutcomeId outcome)
{
    if (footprint_)
        footprint_->add(std::nullopt);
    Oracle &oracle = context_.oracle;
    if (!judge(result, crash, outcome) || depth_ == 1)
        return;
    if (oracle.stop() != Stop::NOT_STOPPED) {
        result.has_unsearched_recovery = true;
        return;
    }
    const Hash key =
        crash.hash() + salt('g', crash.point->segment) + salt('d', depth_) + oracle.progress(crash);
    if (context_.recoveries_searched.insert(key).second)
        search_recovery(crash, oracle.look_up(crash).recovery, nullptr);
}

bool Search::add_class(PointResult &result, const Crash &crash, const Oracle::Knowledge &known,
                       Reads &reads)
{
    const bool has_passed = judge(result, crash, known.outcome);
    if (has_passed && depth_ > 1) {
        // A second recovery may read what the first did not, and that splits the class too.
        Footprint deeper;
        deeper.add(reads);
        search_recovery(crash, known.recovery, &deeper);
        reads = std::move(deeper.reads);
    }
    if (footprint_)
        footprint_->add(reads);
    return has_passed;
}

void Search::search_recovery(const Crash &crash, std::shared_ptr<const EventList> events,
                             Footprint *footprint)
{
    if (!events)
        events = context_.oracle.recovery_of(crash);
    bool stores = false;
    for (size_t i = 0; i < events->size(); i++) {
        stores = stores || (*events)[i].kind == CL_STORE;
        if ((*events)[i].kind == CL_RESIZE)
            throw Error("--depth cannot crash a recovery that resizes or replaces the pool, or a "
                        "file in it. Use --depth 1.");
    }
    if (!stores)
        return;
    context_.oracle.watch_too(*events);

    Timeline &timeline = context_.timeline;
    Branch branch(crash, [&](uint64_t offset) {
        timeline.seek(timeline.own(), crash.point->position);
        return timeline.line(offset);
    });
    Search inner(context_, depth_ - 1, footprint);
    CrashPoints points(context_.settings.rules, branch, [&](CrashPoint &&point) {
        point.outer = &crash;
        point.segment = crash.point->segment;
        point.operations_done = crash.point->operations_done;
        if (inner.add(std::move(point)))
            inner.examine();
    });
    size_t done = 0;
    for (; done < events->size(); done++) {
        const Event event = (*events)[done];
        if (context_.settings.output_rule && event.kind == CL_MARKER && event.flags == CL_MARK_END)
            break;
        points.take(event);
    }
    points.crash_before({.index = done});
    inner.examine();
}

} // namespace crashline
