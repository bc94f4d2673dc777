// One trace and one oracle, from the first look at the final image to the list of causes.
#pragma once

#include "checksums.hpp"
#include "walk.hpp"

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

    [[nodiscard]] PointList::Progress progress() const { return points_.progress(sought_); }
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
    [[nodiscard]] bool is_stopped() { return oracle_.stop() != Stop::NOT_STOPPED; }
    [[nodiscard]] bool may_be_formatting(const CrashPoint &point) const;
    void list_point(const CrashPoint &point, bool is_site);
    void list_points(const SearchSettings &settings);

    void search_in_levels(const SearchSettings &settings);
    [[nodiscard]] bool can_become_exhaustive(const SearchSettings &settings) const;
    [[nodiscard]] std::unique_ptr<Strategy> strategy_for(const Pass &pass,
                                                         const SearchSettings &settings);
    void make_pass(const Pass &pass, const SearchSettings &settings);
    void prepare_references(const Pass &pass, const SearchSettings &settings);
    void search_points(const Pass &pass, const SearchSettings &settings);
    void sum_up();
    void judge_final_image();

    const Trace &trace_;
    Heartbeat heartbeat_;
    Timeline timeline_;
    Survey survey_;
    CrashPoint final_;
    Oracle oracle_;
    TraceWalk walk_;
    StateJudge judge_;
    Blame blame_;
    Checksums checksums_;

    PointList points_;
    std::optional<WantedReferences> references_; // those that the judge has
    bool needs_all_prefixes_ = false;
    unsigned resumptions_ = 0;

    Level sought_ = Level::NONE; // by the pass in hand
    Level level_ = Level::NONE;  // that was reached
    Coverage coverage_;
    bool formatting_is_over_ = false;
    bool stopped_while_formatting_ = false;
    bool formatting_may_include_use_ = false;
};

} // namespace crashline
