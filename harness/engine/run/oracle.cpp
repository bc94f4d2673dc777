#include "oracle.hpp"

#include <future>
#include <numeric>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unordered_set>

namespace crashline
{

namespace
{

// Each hang costs a whole timeout, and one bug can hang on thousands of states.
constexpr unsigned HANGS_MAX = 4;
// A small trace would never use more.
constexpr size_t WORKERS_PREPARED_MAX = 8;
constexpr size_t TREE_STEPS_MAX = 1 << 25;
constexpr uint32_t FAULTS_WORTH_HUGE_PAGES = 2048;
constexpr uint64_t HOLES_WORTH_KEEPING_FILLED = 256;
constexpr double TRACKED_SLOWDOWN_ALLOWANCE = 4;
constexpr uint32_t DEAR_RUN_MILLISECONDS = 1000;
constexpr double TRACKED_RUNS_AT_LEAST = 4;
constexpr double TRACKED_START_SECONDS = 10;
// Damage may send a correct checker round a cycle, which is not worth a long wait.
constexpr double DAMAGED_TIMEOUT_SECONDS = 1;

constexpr const char *MISSED_READS =
    "natively it reads parts of the image that it does not read under Valgrind";

} // namespace

Oracle::Oracle(OracleSettings settings, Timeline &timeline, WatchedBytes watched,
               std::vector<uint64_t> largest_pool_bytes, Heartbeat heartbeat)
    : settings_(std::move(settings)), timeline_(timeline), watched_(std::move(watched)),
      heartbeat_(std::move(heartbeat)), cancel_(eventfd(0, EFD_CLOEXEC)),
      shared_{timeline_,
              watched_,
              recovery_stacks_,
              settings_.workload_output,
              settings_.stdin_path,
              std::move(largest_pool_bytes),
              settings_.records_recovery,
              settings_.on_disk,
              cancel_.get()},
      workers_(settings_.workers.size()),
      deadline_(settings_.time_limit_seconds > 0 ? seconds_now() + settings_.time_limit_seconds
                                                 : std::numeric_limits<double>::infinity()),
      tracked_timeout_(settings_.timeout_seconds + TRACKED_START_SECONDS)
{
    if (cancel_.get() < 0)
        fail_with_errno("start the workers");
    watched_.seal();
    shared_.tree = settings_.file_tree;
}

int64_t Oracle::operations_done(const Crash &crash) const
{
    return observes() ? 0 : static_cast<int64_t>(crash.point->operations_done);
}

Hash Oracle::progress(const Crash &crash) const
{
    return salt('o', operations_done(crash)) +
           salt('w', settings_.workload_output.before(crash).size());
}

Hash Oracle::key(const Crash &crash) const
{
    return crash.hash() + progress(crash);
}

Hash Oracle::root(const Crash &crash) const
{
    return salt('e', timeline_.size_epoch()) + progress(crash);
}

void Oracle::track_reads(double seconds)
{
    tracks_ = true;
    tracked_timeout_ = settings_.timeout_seconds + TRACKED_SLOWDOWN_ALLOWANCE * seconds;
}

void Oracle::weigh_tracking(const Crash &final_image, double states)
{
    const auto is_too_dear = [&](uint32_t tracked) {
        return tracked >= DEAR_RUN_MILLISECONDS &&
               states * probe_cpu_milliseconds_[0] < TRACKED_RUNS_AT_LEAST * tracked;
    };
    // Only tracking can show that the oracle reads what the workload changed. The probe also paid
    // for translations, which later runs may inherit.
    if (tracks_ && !settings_.records_recovery && read_pools_ != 0 &&
        is_too_dear(probe_cpu_milliseconds_[1]))
        tracks_ = !is_too_dear(run(final_image, true).cpu_milliseconds);
}

void Oracle::watch_too(const EventList &events)
{
    if (!changed_by_workload_)
        changed_by_workload_ = watched_;
    for (size_t i = 0; i < events.size(); i++)
        // Earlier runs may have read those bytes unnoticed.
        if (events[i].kind == CL_STORE && watched_.add(events[i]))
            tree_ = {};
    watched_.seal();
}

bool Oracle::presume_unread(uint64_t offset, uint64_t bytes)
{
    return tracks_ && !settings_.records_recovery && unread_.presume_unread(offset, bytes);
}

void Oracle::forget_journal()
{
    std::vector<Cursor *> cursors;
    for (const auto &worker : workers_)
        if (worker)
            cursors.push_back(&worker->folder().cursor());
    timeline_.forget(cursors);
}

void Oracle::restore_workers()
{
    for (const auto &worker : workers_)
        if (worker)
            worker->folder().restore();
}

Stop Oracle::stop()
{
    if (stop_ == Stop::NOT_STOPPED && seconds_now() > deadline_)
        stop_ = Stop::TIME_LIMIT;
    return stop_;
}

void Oracle::forgive_hangs()
{
    hangs_ = 0;
    if (stop_ == Stop::HANGS)
        stop_ = Stop::NOT_STOPPED;
}

Worker::Totals Oracle::totals() const
{
    Worker::Totals sum;
    for (const auto &worker : workers_) {
        const Worker::Totals part = worker ? worker->totals() : Worker::Totals{};
        sum = {sum.runs + part.runs, sum.runs_without_fork + part.runs_without_fork,
               sum.seconds + part.seconds, sum.opened | part.opened};
    }
    return sum;
}

void Oracle::in_parallel(size_t threads, const std::function<void(Worker &)> &job)
{
    std::vector<std::future<void>> futures;
    for (size_t i = 0; i < std::min(threads, workers_.size()); i++) {
        futures.push_back(std::async(std::launch::async, [&, i] {
            try {
                if (!workers_[i])
                    workers_[i] = std::make_unique<Worker>(settings_.workers[i], shared_);
                job(*workers_[i]);
            } catch (const Cancelled &) {
                return; // the thread that cancelled this one reports its own exception
            } catch (...) {
                eventfd_write(cancel_.get(), 1);
                throw;
            }
        }));
    }
    try {
        for (std::future<void> &future : futures) {
            while (future.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready)
                heartbeat_();
            future.get();
        }
    } catch (...) {
        eventfd_write(cancel_.get(), 1);
        throw;
    }
}

Outcome Oracle::outcome_of(const Run &run)
{
    if (run.status != 0 || !observes())
        return {run.status};
    if (run.output.truncated)
        throw Error("the --observe command printed more than 16 MiB, which is the limit. Have it "
                    "print a digest.");
    const Hash hash = hash_of(bytes_of(run.output.out));
    const std::scoped_lock lock(outputs_mutex_);
    if (!outputs_.contains(hash))
        outputs_.emplace(hash, settings_.number_output(run.output.out));
    return {0, outputs_[hash]};
}

OutcomeId Oracle::intern(Outcome outcome)
{
    const auto [found, is_new] = outcome_ids_.try_emplace(outcome, outcomes_.size());
    if (is_new)
        outcomes_.push_back(outcome);
    return found->second;
}

OutcomeId Oracle::intern(const Run &run)
{
    return intern(outcome_of(run));
}

Run Oracle::run_on(Worker &worker, const Crash &crash, bool tracked, bool patiently)
{
    runs_++;
    const double timeout = tracked ? tracked_timeout_ : settings_.timeout_seconds;
    const RunRequest request{
        .operations_done = operations_done(crash),
        .timeout_seconds = patiently ? timeout : patience_.seconds_for(worker, tracked, timeout),
        .start_seconds = timeout};
    Run run = worker.run(crash, tracked ? RunKind::TRACKED : RunKind::NATIVE, request);
    patience_.note(worker, tracked, run, request.timeout_seconds < timeout);
    return run;
}

Run Oracle::run_patiently(const Crash &crash)
{
    const bool was_allowed = patience_.allow_presuming(false);
    Run result = run(crash, false);
    patience_.allow_presuming(was_allowed);
    return result;
}

AuditResult Oracle::audit(Worker &worker, const Crash &crash, const Run &tracked, AuditPlan plan)
{
    // A failing state is shrunk and confirmed natively, so only a pass rests on the reads.
    if (tracked.status != 0 || !tracked.tracking.complete)
        return AuditResult::AGREES;
    const Outcome expected = outcome_of(tracked);
    int64_t clock_shift = 0;
    const auto run_altered = [&](const ImageFolder::Alter &alter, bool fresh) {
        const Run run =
            worker.run(crash, fresh ? RunKind::FRESH : RunKind::NATIVE,
                       {operations_done(crash), settings_.timeout_seconds, ++clock_shift}, alter);
        if (run.status == HUNG)
            return AlteredAnswer::NONE;
        return !run.output.truncated && outcome_of(run) == expected ? AlteredAnswer::SAME
                                                                    : AlteredAnswer::OTHER;
    };
    return audit_reads(watched_, *crash.point, unread_.presumed(), tracked.tracking.reads, plan,
                       run_altered);
}

// If the native run does not agree with the tracked one, its answer stands, for this image alone.
Run Oracle::run_confirmed(Worker &worker, const Crash &crash, AuditPlan plan)
{
    Run tracked = run_on(worker, crash, true);
    if (plan.patterns == 0 && confirmations_.can_spare(tracked))
        return tracked;
    Run native = run_on(worker, crash, false);
    if (tracked.status == HUNG && native.status != HUNG && tracked.seconds < tracked_timeout_)
        tracked = run_on(worker, crash, true, true); // it was only slow
    tracked.opened_pools |= native.opened_pools;
    if (outcome_of(native) == outcome_of(tracked) && tracked.refusal.empty()) {
        // A process that opened the image only natively did not get that far under Valgrind.
        if (native.opens > tracked.opens) {
            tracked.tracking.complete = false;
            tracked.differs_natively = true;
        }
        const AuditResult audited = audit(worker, crash, tracked, plan);
        if (audited == AuditResult::MISSED_READS)
            throw MissedReads(MISSED_READS);
        if (audited == AuditResult::RANDOM) {
            tracked.status = TWO_ANSWERS;
            tracked.tracking.complete = false;
        }
        return tracked;
    }
    if (tracked.refusal.empty() && tracked.status != HUNG && native.status != HUNG &&
        (outcome_of(run_on(worker, crash, true)) != outcome_of(tracked) ||
         outcome_of(run_on(worker, crash, false)) != outcome_of(native)))
        native.status = TWO_ANSWERS;
    native.tracking.reads = std::move(tracked.tracking.reads);
    native.differs_natively = true;
    return native;
}

Run Oracle::run(const Crash &crash, bool tracked)
{
    Run result;
    in_parallel(1, [&](Worker &worker) { result = run_on(worker, crash, tracked); });
    return result;
}

// Valgrind takes long to start, so other workers do that meanwhile.
Run Oracle::run_first_tracked(const Crash &crash)
{
    Run result;
    in_parallel(WORKERS_PREPARED_MAX, [&](Worker &worker) {
        if (&worker == workers_[0].get())
            result = run_on(worker, crash, true);
        else
            worker.prepare(RunKind::TRACKED, tracked_timeout_);
    });
    return result;
}

// On tmpfs a load fills a hole. An oracle that scans an empty pool would spend most of each run on
// that, and has no use for holes. The pages that the workload changes are still punched.
void Oracle::keep_filled_holes(const Crash &crash, const Run &first)
{
    if (shared_.pages_to_punch || settings_.records_recovery || first.status != 0 ||
        workers_[0]->folder().holes_filled() < HOLES_WORTH_KEEPING_FILLED)
        return;
    shared_.pages_to_punch = watched_.pages();
    if (intern(run(crash, false)) != intern(first)) {
        shared_.pages_to_punch.reset();
        workers_[0]->folder().restore();
    }
}

Run Oracle::probe(const Crash &crash, bool tracked)
{
    Run result = tracked ? run_first_tracked(crash) : run(crash, false);
    probe_cpu_milliseconds_.at(tracked) = result.cpu_milliseconds;
    if (!tracked) {
        remember(crash, intern(result));
        keep_filled_holes(crash, result);
    }
    if (result.page_faults >= FAULTS_WORTH_HUGE_PAGES && !tracked &&
        !std::exchange(shared_.uses_huge_pages, true))
        workers_[0]->stop_runners();
    if (!tracked || !result.refusal.empty() || intern(result) != images_.find(key(crash)))
        return result;

    unread_.check(result.tracking);
    note_read_pools(result);
    in_parallel(1, [&](Worker &worker) {
        const AuditResult audited =
            audit(worker, crash, result, AuditPlan::for_probe(settings_.audits_thoroughly));
        if (audited == AuditResult::MISSED_READS)
            result.refusal = MISSED_READS;
        else if (audited == AuditResult::RANDOM)
            result.status = TWO_ANSWERS;
    });
    return result;
}

bool Oracle::samples_at_random(const Crash &crash, double seconds)
{
    bool varies = false;
    RunRequest request{operations_done(crash),
                       std::min(settings_.timeout_seconds, DAMAGED_TIMEOUT_SECONDS + 2 * seconds)};
    in_parallel(1, [&](Worker &worker) {
        varies = judges_damage_at_random(watched_, [&](const ImageFolder::Alter &alter,
                                                       bool fresh) {
            request.clock_shift_seconds++;
            const int status =
                worker.run(crash, fresh ? RunKind::FRESH : RunKind::NATIVE, request, alter).status;
            if (status == HUNG)
                return AlteredAnswer::NONE;
            // A function that crashes is never called without a fork again, but this is no crash
            // state.
            if (WIFSIGNALED(status) && !fresh)
                worker.stop_native_runner();
            return status == 0 ? AlteredAnswer::SAME : AlteredAnswer::OTHER;
        });
    });
    return varies;
}

void Oracle::note_read_pools(const Run &tracked)
{
    if (!tracked.tracking.complete)
        read_pools_ |= tracked.opened_pools;
    for (const Read read : tracked.tracking.reads)
        if (!changed_by_workload_ || changed_by_workload_->includes_any(read))
            read_pools_ |= pool_bit(pool_of(read.offset()));
}

Oracle::Knowledge Oracle::look_up(const Crash &crash, std::vector<Read> *reads)
{
    heartbeat_();
    if (tracks_) {
        const std::vector<Patch> undo = timeline_.build(timeline_.own(), crash);
        const ReadTree::Walk walk = tree_.walk(root(crash), timeline_.own().image, reads);
        Timeline::revert(timeline_.own(), undo);
        if (!walk.leaf)
            return {.track = true, .question = walk.edge};
        if (walk.leaf->outcome != NO_OUTCOME)
            return {.outcome = walk.leaf->outcome,
                    .by_reads = true,
                    .recovery = walk.leaf->recovery,
                    .path = walk.leaf->path};
    }
    const Hash image = key(crash);
    return {.outcome = images_.find(image), .question = image};
}

void Oracle::learn(const Question &question, Result &result)
{
    const OutcomeId outcome = intern(result.outcome.value_or(Outcome{}));
    Run &run = result.run;
    TrackedReads &tracked = run.tracking;
    if (question.track)
        unread_.check(tracked);
    const bool by_reads = tracked.complete && !tracked.began_by_reading_everything;
    if (!by_reads)
        remember(question.crash, outcome);
    if (!question.track)
        return;
    confirmations_.note(run);
    unfollowed_runs_ += !by_reads;
    note_read_pools(run);
    // Tracking such an oracle again would only be slower.
    if (tracked.began_by_reading_everything)
        tracked.reads.clear();
    const std::vector<Patch> undo = timeline_.build(timeline_.own(), question.crash);
    tree_.add(root(question.crash), timeline_.own().image, tracked.reads,
              by_reads ? ReadTree::Leaf{outcome, run.recovery, tracked.path} : ReadTree::Leaf{});
    Timeline::revert(timeline_.own(), undo);
}

void Oracle::ask(const std::vector<Question> &questions)
{
    std::vector<Result> results(questions.size());
    for (size_t i = 0; i < questions.size(); i++)
        if (questions[i].track)
            results[i].audit =
                AuditPlan::for_search(settings_.audits_thoroughly, tracked_questions_++);
    std::atomic<size_t> next = 0;
    std::atomic<unsigned> hangs = hangs_;
    in_parallel(stop() == Stop::NOT_STOPPED ? questions.size() : 0, [&](Worker &worker) {
        for (size_t i = 0;
             hangs < HANGS_MAX && seconds_now() <= deadline_ && (i = next++) < questions.size();) {
            Run &run = results[i].run;
            run = questions[i].track ? run_confirmed(worker, questions[i].crash, results[i].audit)
                                     : run_on(worker, questions[i].crash, false);
            results[i].outcome = outcome_of(run);
            run.output = {};
            hangs += run.status == HUNG;
        }
    });

    if (tree_.steps() > TREE_STEPS_MAX)
        tree_ = {};
    // Results are taken in order, and only up to the last hang allowed, so that they do not depend
    // on the number of workers.
    for (size_t i = 0; i < results.size() && results[i].outcome && hangs_ < HANGS_MAX; i++) {
        learn(questions[i], results[i]);
        hangs_ += results[i].run.status == HUNG;
    }
    if (hangs_ >= HANGS_MAX)
        stop_ = Stop::HANGS;
}

std::vector<OutcomeId> Oracle::answer(const std::vector<Crash> &crashes)
{
    std::vector<OutcomeId> outcomes(crashes.size(), NO_OUTCOME);
    for (;;) {
        std::vector<Question> questions;
        std::unordered_set<Hash, HashHasher> asked;
        for (size_t i = 0; i < crashes.size(); i++) {
            if (outcomes[i] != NO_OUTCOME)
                continue;
            const Knowledge known = look_up(crashes[i]);
            outcomes[i] = known.outcome;
            if (known.outcome == NO_OUTCOME && asked.insert(known.question).second)
                questions.push_back({crashes[i], known.track});
        }
        if (questions.empty() || stop() != Stop::NOT_STOPPED)
            return outcomes;
        ask(questions);
    }
}

OutcomeId Oracle::answer_now(const Crash &crash)
{
    OutcomeId outcome = look_up(crash).outcome;
    if (outcome == NO_OUTCOME)
        outcome = images_.find(key(crash));
    if (outcome == NO_OUTCOME) {
        outcome = intern(run(crash, false));
        remember(crash, outcome);
    }
    return outcome;
}

std::shared_ptr<const EventList> Oracle::recovery_of(const Crash &crash)
{
    const Run recorded = run(crash, true);
    if (!recorded.refusal.empty())
        throw Error("--depth cannot record recovery: " + recorded.refusal);
    if (recorded.status != 0 || recorded.tracking.opens != recorded.opens)
        throw Error(
            "--depth cannot record recovery: under Valgrind the checker fails, or leaves the "
            "work to a process that it did not start. Use --depth 1.");
    return recorded.recovery;
}

} // namespace crashline
