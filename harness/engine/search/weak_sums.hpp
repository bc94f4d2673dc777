// Checksums that are weak enough for lost words to cancel, and the states in which they would.
#pragma once

#include "range.hpp"

namespace crashline
{

struct WeakSum {
    enum class Kind : uint8_t { XOR, SUM, FLETCHER };

    Kind kind;
    unsigned unit_bits; // it takes the data in units of this size
    unsigned bits;      // of the result
};

constexpr std::array<WeakSum, 12> WEAK_SUMS{{{WeakSum::Kind::XOR, 64, 64},
                                             {WeakSum::Kind::XOR, 32, 32},
                                             {WeakSum::Kind::XOR, 16, 16},
                                             {WeakSum::Kind::XOR, 8, 8},
                                             {WeakSum::Kind::SUM, 64, 64},
                                             {WeakSum::Kind::SUM, 32, 64},
                                             {WeakSum::Kind::SUM, 32, 32},
                                             {WeakSum::Kind::SUM, 16, 64},
                                             {WeakSum::Kind::SUM, 16, 16},
                                             {WeakSum::Kind::SUM, 8, 64},
                                             {WeakSum::Kind::SUM, 8, 8},
                                             {WeakSum::Kind::FLETCHER, 32, 64}}};

// Some states whose words differ from those of `valid`, and have the same sum. It finds one if any
// differs in at most two lines, or if the range is small or the sum narrow.
std::vector<Range::State> states_with_same_sum(const Range &range, const Range::State &valid,
                                               const WeakSum &sum);

// A sum of one byte also accepts, by chance, tears that lose the word in which it is stored. For a
// small range this gives one such state for each word that might be that one.
std::vector<Range::State>
states_with_other_stored_sum(const Range &range, const Range::State &valid, const WeakSum &sum);

} // namespace crashline
