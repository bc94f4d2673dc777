// Recognises checksums from what the oracle reads, with no knowledge of its code.
//
// If losing any one of several words makes a run read the same bytes and give the same passing
// answer, and a whole version of those words does not, then recovery rejects them when they are
// torn. All torn contents are then taken to be rejected alike, but for those that a faulty checksum
// would accept: these are tried. docs/search.md lists them.
#pragma once

#include <set>

#include "history.hpp"
#include "strategy.hpp"
#include "weak_sums.hpp"

namespace crashline
{

// What the oracle did with one state.
struct Response {
    OutcomeId outcome;
    bool passes; // and the reads are complete
    std::vector<Read> reads;

    bool operator==(const Response &) const = default;
};

// Gives nothing if the oracle has not yet run on that state. It then runs before the next round.
using Ask = std::function<std::optional<Response>(const Crash &)>;

// The stacks of the stores to a checksummed range.
using WritingStacks = std::set<uint32_t>;

// How the two values of a word differ. Recovery often gives zero a meaning of its own.
struct WordChange {
    uint8_t bytes = 0; // a bit for each
    bool keeps_zero = false, loses_to_zero = false;

    auto operator<=>(const WordChange &) const = default;
};

// What has been learnt at all crash points so far.
class Checksums
{
public:
    enum class Result : uint8_t {
        TOO_SMALL, // trying every content is as cheap
        WAITING,   // for the oracle; examine the same set again in the next round
        NO_CHECKSUM,
        TRUSTED, // the set is dealt with: `classes` has the subsets that must still be searched
    };
    // A checksum that was recognised at the crash point in hand.
    struct Example {
        Response accepted, rejected;
    };
    struct Trusted {
        uint64_t offset = 0, bytes = 0; // of the first range; only its words in flight count
        uint64_t ranges = 0;
    };

    explicit Checksums(const ReturningValues &returning) : returning_(returning) {}

    // `member` is the response to the set's member. `example` is the crash point's own.
    Result examine(Classes &classes, const Classes::Set *set, const Response &member,
                   std::optional<Example> &example, const Ask &ask);
    void begin_round() { being_probed_.clear(); }

    [[nodiscard]] const std::map<WritingStacks, Trusted> &trusted() const { return trusted_; }
    // Of any one range that was trusted.
    [[nodiscard]] double most_torn_contents() const { return most_torn_contents_; }

private:
    class Examination;

    // A word of a record, wherever the record lies.
    struct Field {
        // How often each was rejected when no other word changed.
        std::map<WordChange, unsigned> rejected_changes;
        bool was_rejected = false;
        bool is_doubtful = false; // it is probed each time
    };
    // The ranges that one piece of code writes.
    struct Writer {
        std::array<bool, 2> is_sampled{}; // over blank words, and over used ones
        // For each of WEAK_SUMS, how much speaks against its being this checksum.
        std::array<unsigned, WEAK_SUMS.size()> refutations{};
    };

    const ReturningValues &returning_;
    std::unordered_map<Hash, Field, HashHasher> fields_;
    std::map<WritingStacks, Writer> writers_;
    std::set<WritingStacks> being_probed_; // other crash points wait for what that will show
    std::map<WritingStacks, Trusted> trusted_;
    double most_torn_contents_ = 0;
};

} // namespace crashline
