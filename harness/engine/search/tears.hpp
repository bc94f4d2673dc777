// The torn contents of a range that are tried before the others are taken on trust.
#pragma once

#include <set>

#include "versions.hpp"
#include "weak_sums.hpp"

namespace crashline
{

// Each word kept alone or lost alone, each tear at one place, and a few random tears.
std::vector<Range::State> many_tears(const Range &range);
Range::State random_tear(const Range &range);

// Finds out whether a checksum is one of WEAK_SUMS, by the tears that such a sum would accept.
//
// A tear may be rejected for a word that is checked in another way, such as a sequence number, and
// that can be so in every record. So a sum is ruled out only when no two words would explain all
// the rejections.
class WeakSumTrial
{
public:
    // The tears to try, which are none of the versions. The trial takes them to be rejected.
    std::vector<Range::State> next_tears(const WeakSum &sum, const Range &range,
                                         const Range::State &valid, const Versions &versions);

private:
    using Words = std::set<uint64_t>; // those that a tear changes, from the start of its range

    static std::optional<Words> two_words_in_all(const std::vector<Words> &tears);

    bool is_ruled_out_ = false;
    std::map<uint64_t, std::vector<Words>> rejected_; // by the length of the range
};

} // namespace crashline
