// One trace and one oracle, from the first look at the final image to the list of causes.
#pragma once

#include "checksums.hpp"
#include "passes.hpp"
#include "search.hpp"

namespace crashline
{

class Replay
{
public:
    // Reads the whole trace once, and leaves the final image ready for `probe`.
    Replay(const Trace &trace, const std::string &image_path, OracleSettings settings,
           Heartbeat heartbeat);

    // Runs the oracle on the final image.
    Run probe(bool tracked);
    bool samples_at_random(double seconds);
    // The id of the final image.
    [[nodiscard]] std::string final_id() const;
    void search(const SearchSettings &settings);

    struct Progress {
        Level level = Level::NONE; // that the search is working towards
        uint64_t points = 0, points_left = 0;
    };
    [[nodiscard]] Progress progress() const;

    [[nodiscard]] Oracle &oracle() { return oracle_; }
    [[nodiscard]] const Coverage &coverage() const { return coverage_; }
    [[nodiscard]] Level level() const { return level_; }
    [[nodiscard]] const Checksums &checksums() const { return checksums_; }
    [[nodiscard]] Blame &blame() { return blame_; }
    // Whether the search stopped before it saw a new pool recover.
    [[nodiscard]] bool stopped_while_formatting() const { return stopped_while_formatting_; }
    [[nodiscard]] bool formatting_may_include_use() const { return formatting_may_include_use_; }
    [[nodiscard]] const Survey &survey() const { return survey_; }

private:
    // What a walk over the trace does with its crash points.
    struct Visitor {
        // Returns whether it is time to examine. A point that is not `ours` is an earlier shard's.
        std::function<bool(CrashPoint &&point, bool ours)> add;
        // Finishes with the points so far, and returns whether to go on.
        std::function<bool()> examine;
    };

    void rewind();
    void walk(const SearchSettings &settings, const Visitor &visitor);
    PointCoverage &list_point(const CrashPoint &point);
    void list_points(const SearchSettings &settings);
    [[nodiscard]] bool may_be_formatting(const CrashPoint &point) const;

    void search_in_levels(const SearchSettings &settings);
    [[nodiscard]] bool is_worth_making(const Pass &pass, const SearchSettings &settings) const;
    [[nodiscard]] bool all_points_reach(Level level) const;
    [[nodiscard]] std::unique_ptr<Strategy> strategy_for(const Pass &pass,
                                                         const SearchSettings &settings);
    void make_pass(const Pass &pass, const SearchSettings &settings);
    void prepare_references(const Pass &pass);
    void search_points(const Pass &pass, const SearchSettings &settings);
    void sum_up();
    void judge_final_image();

    const Trace &trace_;
    Heartbeat heartbeat_;
    Timeline timeline_;
    Survey survey_;
    CrashPoint final_;
    Oracle oracle_;
    StateJudge judge_;
    Blame blame_;
    Checksums checksums_;

    std::deque<PointCoverage> points_; // of the workload, in this shard
    bool points_are_listed_ = false;
    std::vector<std::pair<size_t, uint64_t>>
        earlier_points_;                         // that may be formatting: segment, events
    std::optional<WantedReferences> references_; // those that the judge has
    bool needs_all_prefixes_ = false;
    unsigned resumptions_ = 0;

    Pass pass_{Level::NONE};
    Level level_ = Level::NONE;
    Coverage coverage_;
    bool formatting_is_over_ = false;
    bool stopped_while_formatting_ = false;
    bool formatting_may_include_use_ = false;
};

} // namespace crashline
