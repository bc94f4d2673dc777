#include "weak_sums.hpp"

#include <bit>
#include <set>

namespace crashline
{

namespace
{

constexpr size_t COMBINATIONS_MAX = 1 << 12;
constexpr size_t SAME_SUM_STATES_MAX = 128;
// In a larger one, some tear that keeps the stored sum is all but sure to cancel.
constexpr size_t SMALL_RANGE_WORDS = 11;

constexpr uint64_t low_bits(unsigned bits)
{
    return ~0ULL >> (64 - bits);
}

// Fletcher's checksum is two sums of 32 bits, one of them weighted by position.
uint64_t two_sums(uint64_t plain, uint64_t weighted)
{
    return weighted << 32 | (plain & low_bits(32));
}

uint64_t plus(const WeakSum &sum, uint64_t one, uint64_t other)
{
    if (sum.kind == WeakSum::Kind::FLETCHER)
        return two_sums(one + other, (one >> 32) + (other >> 32));
    return sum.kind == WeakSum::Kind::XOR ? one ^ other : (one + other) & low_bits(sum.bits);
}

uint64_t negated(const WeakSum &sum, uint64_t value)
{
    if (sum.kind == WeakSum::Kind::FLETCHER)
        return two_sums(-value, -(value >> 32));
    return sum.kind == WeakSum::Kind::XOR ? value : -value & low_bits(sum.bits);
}

// The word `stored` is subtracted, since it holds the sum of the others.
uint64_t sum_of_line(const WeakSum &sum, const Range &range, size_t line, uint32_t option,
                     size_t stored)
{
    uint64_t total = 0;
    for (const size_t position : range.lines()[line].words) {
        const Range::Word &word = range.words()[position];
        const uint64_t value = range.value(word, option);
        for (unsigned shift = 0; shift < 64; shift += sum.unit_bits) {
            uint64_t unit = value >> shift & low_bits(sum.unit_bits);
            if (sum.kind == WeakSum::Kind::FLETCHER)
                unit = two_sums(unit, unit * (2 * uint64_t{word.read.word} + shift / 32));
            total = plus(sum, total, position == stored ? negated(sum, unit) : unit);
        }
    }
    return total;
}

// Other options for some lines, and what they add to the sum. The first change is that of no line.
struct SumChange {
    uint64_t difference = 0;
    size_t rest = 0; // the change to earlier lines
    size_t line = 0;
    uint32_t option = 0;
};

// One for each content of the line but that of `valid`.
std::vector<SumChange> changes_to_line(const WeakSum &sum, const Range &range,
                                       const Range::State &valid, size_t line, size_t stored)
{
    const auto content = [&](uint32_t option) {
        Range::Values values;
        for (const size_t word : range.lines()[line].words)
            values.push_back(range.value(range.words()[word], option));
        return values;
    };
    const uint64_t base = negated(sum, sum_of_line(sum, range, line, valid[line], stored));
    std::set<Range::Values> seen{content(valid[line])};
    std::vector<SumChange> changes;
    for (const uint32_t option : range.lines()[line].options)
        if (seen.insert(content(option)).second)
            changes.push_back(
                {plus(sum, base, sum_of_line(sum, range, line, option, stored)), 0, line, option});
    return changes;
}

std::vector<Range::State> cancelling_states(const Range &range, const Range::State &valid,
                                            const WeakSum &sum, size_t stored)
{
    std::vector<Range::State> found;
    std::vector<SumChange> changes(1);
    std::unordered_map<uint64_t, size_t> by_difference{{0, 0}};
    const auto keep = [&](const SumChange &change) {
        if (by_difference.try_emplace(change.difference, changes.size()).second)
            changes.push_back(change);
    };
    for (size_t line = 0; line < range.lines().size(); line++) {
        const std::vector<SumChange> own = changes_to_line(sum, range, valid, line, stored);
        for (const SumChange &change : own) {
            const auto opposite = by_difference.find(negated(sum, change.difference));
            if (opposite == by_difference.end())
                continue;
            Range::State &state = found.emplace_back(valid);
            state[line] = change.option;
            for (size_t at = opposite->second; at != 0; at = changes[at].rest)
                state[changes[at].line] = changes[at].option;
            if (found.size() == SAME_SUM_STATES_MAX)
                return found;
        }
        const size_t earlier = changes.size();
        std::ranges::for_each(own, keep);
        for (size_t rest = 1; rest < earlier && changes.size() < COMBINATIONS_MAX; rest++)
            for (const SumChange &change : own)
                keep({plus(sum, changes[rest].difference, change.difference), rest, line,
                      change.option});
    }
    return found;
}

} // namespace

std::vector<Range::State> states_with_same_sum(const Range &range, const Range::State &valid,
                                               const WeakSum &sum)
{
    return cancelling_states(range, valid, sum, SIZE_MAX);
}

std::vector<Range::State>
states_with_other_stored_sum(const Range &range, const Range::State &valid, const WeakSum &sum)
{
    std::vector<Range::State> found;
    if (sum.kind != WeakSum::Kind::SUM || sum.bits > 8 || range.words().size() > SMALL_RANGE_WORDS)
        return found;
    for (size_t stored = 0; stored < range.words().size(); stored++) {
        // Only one byte of such a word changes.
        const uint64_t change = range.words()[stored].values[0] ^ range.words()[stored].values[1];
        if (change >> (std::countr_zero(change) / 8 * 8) > 0xff)
            continue;
        for (Range::State &state : cancelling_states(range, valid, sum, stored))
            if (range.values(state)[stored] != range.values(valid)[stored]) {
                found.push_back(std::move(state));
                break;
            }
    }
    return found;
}

} // namespace crashline
