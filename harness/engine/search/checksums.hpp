// Recognises checksums from what the oracle reads, with no knowledge of its code.
//
// If losing any one of several words makes a run read the same bytes and give the same passing
// answer (probes.hpp), and a whole version of those words does not, then recovery rejects them when
// they are torn. Each whole version is searched as usual (versions.hpp). The tears that a faulty
// checksum would accept are tried (tears.hpp), and the others are taken on trust.
#pragma once

#include <set>

#include "probes.hpp"
#include "tears.hpp"

namespace crashline
{

// The stacks of the stores to a checksummed range.
using WritingStacks = std::set<uint32_t>;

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

    explicit Checksums(WordHistory history) : history_(std::move(history)) {}

    // `member` is the response to the set's member. `example` is the crash point's own.
    Result examine(Classes &classes, const Classes::Set *set, const Response &member,
                   std::optional<Example> &example, const Ask &ask);
    void begin_round() { being_probed_.clear(); }

    [[nodiscard]] const std::map<WritingStacks, Trusted> &trusted() const { return trusted_; }
    // Of any one range that was trusted.
    [[nodiscard]] double most_torn_contents() const { return most_torn_contents_; }

private:
    class Examination;

    // The ranges that one piece of code writes.
    struct Writer {
        std::array<bool, 2> had_many_tears{}; // over blank words, and over used ones
        // By the code path along which recovery rejects a tear.
        std::map<CodePath, std::array<WeakSumTrial, WEAK_SUMS.size()>> trials;
    };

    WordHistory history_;
    Fields fields_;
    std::map<WritingStacks, Writer> writers_;
    std::set<WritingStacks> being_probed_; // other crash points wait for what that will show
    std::map<WritingStacks, Trusted> trusted_;
    double most_torn_contents_ = 0;
};

} // namespace crashline
