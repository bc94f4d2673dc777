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
    // The id of the final image.
    [[nodiscard]] std::string final_id() const;
    void search(const SearchSettings &settings);

    [[nodiscard]] Oracle &oracle() { return oracle_; }
    [[nodiscard]] const Coverage &coverage() const { return coverage_; }
    [[nodiscard]] Blame &blame() { return blame_; }
    [[nodiscard]] double fraction_done() const;
    // Whether a pool that the workload made was seen to recover from durable stores alone.
    [[nodiscard]] bool has_formed() const { return has_formed_; }

    struct Survey {
        uint64_t stores = 0, operations = 0;
        uint64_t unfinished_operations = 0;
        uint64_t switches = 0; // from one thread's event to another's
        std::vector<uint64_t> largest_pool_bytes;
        PoolSet stored_pools = 0;
        std::set<uint32_t> storing_threads;
        std::vector<Boundary> boundaries;
        WatchedBytes watched;
    };
    [[nodiscard]] const Survey &survey() const { return survey_; }

private:
    Survey take_survey();
    void rewind();
    void walk(Search &search, const SearchSettings &settings);
    void judge_final_image();

    const Trace &trace_;
    Heartbeat heartbeat_;
    Timeline timeline_;
    Survey survey_;
    CrashPoint final_;
    Oracle oracle_;
    Judge judge_;
    Blame blame_;
    Coverage coverage_;
    uint64_t events_done_ = 0;
    bool has_formed_ = true;
};

} // namespace crashline
