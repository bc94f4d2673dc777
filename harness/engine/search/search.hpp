// Takes crash points in batches: has a strategy try their states, judges the answers, explains the
// failures and counts what was covered.
#pragma once

#include <deque>
#include <unordered_set>

#include "blame.hpp"
#include "crash_points.hpp"
#include "point_list.hpp"

namespace crashline
{

// Which states of a segment's crash points are searched.
enum class Scope : uint8_t { SKIP, NOTHING_LOST, ALL };

struct SearchSettings {
    Rules rules;
    uint64_t max_states = 0; // at one crash point
    uint64_t seed = 0;
    unsigned depth = 1;
    std::vector<Scope> scopes; // by segment; ALL past the end
    // With one, the oracle's recovery is its first marked operation, and only that is crashed.
    OutputRule output_rule;
    bool blames = true; // if not, failures are only noted in the Coverage
    // Where failures or hangs have used up a crash point's budget, search it again with the stores
    // that were to blame kept, so that a known bug hides no other.
    bool past_findings = false;
    // The events are cut into equal stretches, and only the crash points of one are searched.
    uint64_t part = 0, parts = 1;
    Level level = Level::EXHAUSTIVE; // the search ends there
    // Waits less for further hangs once one is known, and searches on past them. See Patience.
    bool presumes_hangs = false;
    // The trace is a kernel's, which mostly copies whole blocks. See select_kernel_states.
    bool is_of_kernel = false;
    // False in a pass that leaves out the crashes during recovery that were asked for.
    bool completes_points = true;

    // Other campaigns' traces are short and their runs cheap, so one pass goes straight to the end.
    [[nodiscard]] bool searches_in_levels() const { return !output_rule || is_of_kernel; }
};

// What the searches at all depths share.
struct SearchContext {
    const SearchSettings &settings;
    const Strategy &strategy;
    Timeline &timeline;
    Oracle &oracle;
    const StateJudge &judge;
    Blame &blame;
    Coverage &coverage;
    PointList &points;
    unsigned &resumptions; // after the oracle had stopped for hangs, in all passes
    std::unordered_set<Hash, HashHasher> recoveries_searched;
};

// The search of one sequence of crash points: the workload's, or one recovery's.
class Search final : OutcomeSink
{
public:
    // The union of the reads of many runs, in the order in which they came.
    struct Footprint {
        Reads reads{std::in_place};
        std::unordered_map<uint64_t, uint8_t> known;
        void add(const Reads &more);
    };

    // Of the workload. A crash point that the strategy gets through has at least that level.
    Search(SearchContext &context, Formatting &formatting, Level level)
        : context_(context), depth_(context.settings.depth), formatting_(&formatting), level_(level)
    {
    }
    // Of a recovery. `footprint`, if there is one, receives all that the search's runs read.
    Search(SearchContext &context, unsigned depth, Footprint *footprint)
        : context_(context), depth_(depth), footprint_(footprint)
    {
    }

    // Points are gathered so that all cores have work. Returns whether it is time to `examine`.
    // A point of the workload has a `number` in the PointList.
    bool add(CrashPoint &&point, std::optional<size_t> number = std::nullopt);
    // The same for a point of an earlier shard, which only helps to find where formatting ends.
    bool add_earlier(CrashPoint &&point);
    // For such a point after an operation has returned, which needs no run.
    bool add_earlier_end();
    [[nodiscard]] size_t waiting() const { return batch_.size(); }
    // Returns whether it searched each waiting point exhaustively.
    bool examine();

private:
    struct Entry {
        PointResult result;
        std::optional<size_t> number;
        Blame::Context blame;
        bool always_hangs = false; // whichever stores are kept
        bool awaits_retry = false; // see SearchSettings::past_findings
        size_t pieces_kept = 0;    // in the last retry
    };

    [[nodiscard]] bool passes(const PointResult &result, OutcomeId outcome) const override;
    void add_state(PointResult &result, const Crash &crash, OutcomeId outcome) override;
    bool add_class(PointResult &result, const Crash &crash, const Oracle::Knowledge &known,
                   Reads &reads) override;
    // Returns whether the state passed.
    bool judge(PointResult &result, const Crash &crash, OutcomeId outcome);
    void search_recovery(const Crash &crash, std::shared_ptr<const EventList> events,
                         Footprint *footprint);

    void follow_earlier_points();
    void search_batch();
    // Returns the cause that may carry over to the next crash point.
    std::optional<size_t> explain(Entry &entry, const PointResult &tried);
    bool resume_after_hangs();
    bool retry_with_culprits_kept();
    void count(const Entry &entry);

    SearchContext &context_;
    unsigned depth_;
    Formatting *formatting_ = nullptr;
    Level level_ = Level::NONE;
    Footprint *footprint_ = nullptr;
    std::deque<CrashPoint> earlier_points_;
    std::deque<Entry> batch_;
    size_t batch_lines_ = 0;
    std::optional<size_t> previous_cause_;
};

} // namespace crashline
