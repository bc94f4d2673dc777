// Gives the oracle's answer for a crash state: from earlier runs if it can, or else from the
// workers.
#pragma once

#include <atomic>
#include <mutex>

#include "answers.hpp"
#include "audit.hpp"
#include "confirmations.hpp"
#include "patience.hpp"
#include "stack_table.hpp"
#include "unread_lines.hpp"
#include "worker.hpp"
#include "workload_output.hpp"

namespace crashline
{

// What --observe printed, once normalised.
struct Printed {
    uint32_t number = 0;   // equal outputs have the same
    uint64_t line_sum = 0; // of a hash of each line, so that changes to outputs can be added up
    auto operator<=>(const Printed &) const = default;
};

struct OracleSettings {
    std::vector<WorkerConfig> workers;
    WorkloadOutput workload_output; // empty unless the checker reads it
    std::string stdin_path;
    double timeout_seconds = 0;
    double time_limit_seconds = 0; // 0 is none
    bool records_recovery = false;
    bool on_disk = false;
    const FileTree *file_tree = nullptr;
    // A campaign replays many short traces against one oracle, so it audits only a sample in each.
    bool audits_thoroughly = true;
    // For --observe. Any thread may call it.
    std::function<Printed(std::string_view)> number_output;
};

struct Outcome {
    int status = 0;
    Printed output; // only for a status of 0
    auto operator<=>(const Outcome &) const = default;
};

enum class Stop : uint8_t { NOT_STOPPED, TIME_LIMIT, HANGS };

// The oracle reads natively what it does not read when tracked, so no class of states is proved.
// The search must begin again, without tracking.
struct MissedReads : std::runtime_error {
    using std::runtime_error::runtime_error;
};

class Oracle
{
public:
    Oracle(OracleSettings settings, Timeline &timeline, WatchedBytes watched,
           std::vector<uint64_t> largest_pool_bytes, Heartbeat heartbeat);

    // What is known of one image without a run.
    struct Knowledge {
        OutcomeId outcome = NO_OUTCOME;
        // Whether the outcome holds for every image that agrees with this one in the bytes read.
        bool by_reads = false;
        bool track = false; // if there is no outcome: whether a tracked run is worth making
        Hash question = 0;  // runs for different questions cannot answer each other
        std::shared_ptr<const EventList> recovery;
        CodePath path = UNKNOWN_PATH;
    };
    Knowledge look_up(const Crash &crash, std::vector<Read> *reads = nullptr);

    struct Question {
        Crash crash;
        bool track;
    };
    // Runs these and remembers the results. After a stop, some stay unanswered.
    void ask(const std::vector<Question> &questions);
    // An outcome for each, with as few runs as can be. NO_OUTCOME only after a stop.
    std::vector<OutcomeId> answer(const std::vector<Crash> &crashes);
    // One outcome, also after a stop.
    OutcomeId answer_now(const Crash &crash);
    // A fresh run, whatever is known.
    Run run(const Crash &crash, bool tracked);
    // A fresh native run that is given the whole timeout.
    Run run_patiently(const Crash &crash);
    // A first run, before the search relies on the oracle. A tracked run follows a native one, and
    // is audited: it has a refusal if it missed reads, and TWO_ANSWERS if the oracle is random.
    Run probe(const Crash &crash, bool tracked);
    // Whether a checker that accepts this image judges only a random part of it. `seconds` is what
    // that run took.
    bool samples_at_random(const Crash &crash, double seconds);
    // What recovery does to this image.
    std::shared_ptr<const EventList> recovery_of(const Crash &crash);

    // Of what the oracle is told about the workload's progress.
    [[nodiscard]] Hash progress(const Crash &crash) const;
    OutcomeId intern(const Run &run);
    [[nodiscard]] Outcome outcome(OutcomeId id) const { return outcomes_[id]; }
    void remember(const Crash &crash, OutcomeId outcome) { images_.add(key(crash), outcome); }

    // Turns read tracking on. `seconds` is what a tracked run of a good image took.
    void track_reads(double seconds);
    [[nodiscard]] bool tracks_reads() const { return tracks_; }
    // Turns it off again if a few tracked runs would cost more than a native run of so many states.
    void weigh_tracking(const Crash &final_image, double states);
    void watch_too(const EventList &events);
    // See UnreadLines. Once this has returned true, any question may throw SetAsideLineWasRead.
    bool presume_unread(uint64_t offset, uint64_t bytes);

    // Call between windows of crash points, and after the Timeline's image was resized or loaded.
    void forget_journal();
    void restore_workers();

    [[nodiscard]] Patience &patience() { return patience_; }
    Stop stop();
    // Lets the search go on after the reference images have used up the hangs.
    void forgive_hangs();
    [[nodiscard]] bool observes() const { return static_cast<bool>(settings_.number_output); }
    [[nodiscard]] Worker::Totals totals() const;
    [[nodiscard]] uint64_t runs() const { return runs_; }
    [[nodiscard]] uint64_t unfollowed_runs() const { return unfollowed_runs_; }
    // The pools of which some run read, or may have read, a byte that the workload changed. When
    // reads are not tracked, the pools that some run opened.
    [[nodiscard]] PoolSet read_pools() const { return tracks_ ? read_pools_ : totals().opened; }
    [[nodiscard]] size_t native_choice() const { return workers_[0]->native_command_number(); }
    [[nodiscard]] const StackTable &recovery_stacks() const { return recovery_stacks_; }

private:
    struct Result {
        AuditPlan audit;
        std::optional<Outcome> outcome;
        Run run;
    };

    [[nodiscard]] int64_t operations_done(const Crash &crash) const;
    // Of the image and all else that the oracle can know.
    [[nodiscard]] Hash key(const Crash &crash) const;
    // Of all that the oracle can know without reading the image.
    [[nodiscard]] Hash root(const Crash &crash) const;
    Outcome outcome_of(const Run &run);
    OutcomeId intern(Outcome outcome);
    Run run_on(Worker &worker, const Crash &crash, bool tracked, bool patiently = false);
    Run run_first_tracked(const Crash &crash);
    Run run_confirmed(Worker &worker, const Crash &crash, AuditPlan plan);
    AuditResult audit(Worker &worker, const Crash &crash, const Run &tracked, AuditPlan plan);
    void keep_filled_holes(const Crash &crash, const Run &first);
    void note_read_pools(const Run &tracked);
    void learn(const Question &question, Result &result);
    // Calls `job` in that many threads, each with its own worker.
    void in_parallel(size_t threads, const std::function<void(Worker &)> &job);

    OracleSettings settings_;
    Timeline &timeline_;
    WatchedBytes watched_;
    // The part of `watched_` that the workload changed, once recovery's stores have been added.
    std::optional<WatchedBytes> changed_by_workload_;
    Heartbeat heartbeat_;
    StackTable recovery_stacks_;
    Descriptor cancel_;
    SharedState shared_;
    std::vector<std::unique_ptr<Worker>> workers_;
    double deadline_;
    double tracked_timeout_;
    bool tracks_ = false;
    std::array<uint32_t, 2> probe_cpu_milliseconds_{}; // native, then tracked
    PoolSet read_pools_ = 0;
    uint64_t tracked_questions_ = 0;
    Stop stop_ = Stop::NOT_STOPPED;
    Patience patience_;
    Confirmations confirmations_;
    unsigned hangs_ = 0;
    std::atomic<uint64_t> runs_ = 0;
    uint64_t unfollowed_runs_ = 0;

    ImageAnswers images_;
    ReadTree tree_;
    UnreadLines unread_;
    std::vector<Outcome> outcomes_;
    std::map<Outcome, OutcomeId> outcome_ids_;
    std::mutex outputs_mutex_;
    std::unordered_map<Hash, Printed, HashHasher> outputs_;
};

} // namespace crashline
