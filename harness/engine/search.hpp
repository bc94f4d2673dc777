// Decides which states to put to the oracle, and accounts for what the answers cover.
#pragma once

#include <unordered_set>

#include "blame.hpp"
#include "classes.hpp"
#include "model.hpp"

namespace crashline
{

struct SearchSettings {
    Rules rules;
    uint64_t max_states = 0; // at one crash point
    uint64_t seed = 0;
    unsigned depth = 1;
    // By segment: 's' skips its crash points, and 'o' keeps only their states with nothing lost.
    std::string scopes;
    // With one, the oracle's recovery is its first marked operation, and only that is crashed.
    Referee referee;
    bool blames = true; // if not, failures are only noted in the Coverage
    // The events are cut into equal stretches, and only the crash points of one are searched.
    uint64_t part = 0, parts = 1;
};

struct Coverage {
    uint64_t points = 0, bounded_points = 0;
    uint64_t recovery_points = 0; // those of `points` that lie within a recovery
    mpz_class total, covered;
    bool total_is_exact = true;
    uint64_t undecided = 0;        // states that the outputs could not judge
    uint64_t forming_failures = 0; // see Search::pool_created
    std::set<size_t> bounded_segments, failing_segments;
};

// What the searches at all depths share.
struct Campaign {
    SearchSettings settings;
    Timeline &timeline;
    Oracle &oracle;
    const Judge &judge;
    Blame &blame;
    Coverage &coverage;
    std::unordered_set<Hash, HashHasher> recoveries_searched;
};

// The search of one sequence of crash points: the workload's, or one recovery's.
class Search
{
public:
    // Everything that the runs of a search have read, for the search that it lies within.
    struct Footprint {
        std::vector<Read> reads;
        std::unordered_map<uint64_t, uint8_t> known;
        bool everything = false;
        void add(const std::vector<Read> *more);
    };

    Search(Campaign &campaign, unsigned depth, Footprint *footprint = nullptr)
        : campaign_(campaign), depth_(depth), footprint_(footprint)
    {
    }

    // Points are gathered so that all cores have work. Returns whether it is time to `examine`.
    bool add(CrashPoint &&point);
    void examine();

    // A new pool cannot recover until it has been formatted. Failures up to its first state that
    // does are only counted, as long as some state made of durable stores alone recovers later.
    void pool_created();
    [[nodiscard]] bool has_formed() const { return has_formed_; }

private:
    // One crash point and what has been found out about it.
    struct Site {
        CrashPoint point;
        std::vector<std::pair<Crash, OutcomeId>> failures;
        std::optional<Crash> passing;
        mpz_class covered;
        bool exhaustive = false;
    };
    struct Exploration {
        Site &site;
        Classes classes;
        uint64_t runs_left;
        uint64_t failures_left;
    };

    void search_eagerly(const std::vector<Site *> &sites, uint64_t limit);
    void search_lazily();
    void advance(Exploration &exploration, std::vector<Oracle::Question> &questions,
                 std::unordered_set<Hash, HashHasher> &asked);
    // Returns whether the state passed.
    bool note(Site &site, const Crash &crash, OutcomeId outcome);
    void search_recovery(const Crash &crash, std::shared_ptr<const EventList> events,
                         Footprint *footprint);
    void conclude(Site &site);
    bool is_still_forming(const Site &site);

    Campaign &campaign_;
    unsigned depth_;
    Footprint *footprint_;
    std::deque<Site> sites_;
    size_t weight_ = 0;
    std::optional<size_t> previous_cause_;

    bool forming_ = false;
    bool has_formed_ = true;
    std::optional<uint64_t> last_forming_store_;
    uint64_t stores_when_formed_ = 0;
};

} // namespace crashline
