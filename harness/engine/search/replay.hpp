// One trace and one oracle, from the first look at the final image to the list of causes.
#pragma once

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

    [[nodiscard]] Oracle &oracle() { return oracle_; }
    [[nodiscard]] const Coverage &coverage() const { return coverage_; }
    [[nodiscard]] Blame &blame() { return blame_; }
    [[nodiscard]] double fraction_done() const;
    // Whether the search stopped before it saw a new pool recover.
    [[nodiscard]] bool stopped_while_formatting() const { return stopped_while_formatting_; }
    [[nodiscard]] const Formatting &formatting() const { return formatting_; }
    [[nodiscard]] const Survey &survey() const { return survey_; }

private:
    void rewind();
    void search_trace(const Strategy &strategy, const SearchSettings &settings);
    void judge_final_image();

    const Trace &trace_;
    Heartbeat heartbeat_;
    Timeline timeline_;
    Survey survey_;
    CrashPoint final_;
    Oracle oracle_;
    StateJudge judge_;
    Formatting formatting_;
    Blame blame_;
    Coverage coverage_;
    uint64_t events_done_ = 0;
    bool stopped_while_formatting_ = false;
};

} // namespace crashline
