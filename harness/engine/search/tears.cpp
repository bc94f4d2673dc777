#include "tears.hpp"

#include <random>

namespace crashline
{

namespace
{

constexpr size_t RANDOM_TEARS = 8;
constexpr size_t SMALLEST_CANCELLING_TEARS = 8;

void add_random_tears(const Range &range, size_t count, std::vector<Range::State> &states)
{
    std::mt19937_64 random(static_cast<uint64_t>(range.crash(range.member()).hash()));
    for (size_t i = 0; i < count; i++) {
        Range::State &state = states.emplace_back();
        for (const Range::LineOptions &line : range.lines())
            state.push_back(line.options[random() % line.options.size()]);
    }
}

bool overlap(const std::set<uint64_t> &one, const std::set<uint64_t> &other)
{
    return std::ranges::any_of(one, [&](uint64_t word) { return other.contains(word); });
}

} // namespace

std::vector<Range::State> many_tears(const Range &range)
{
    const Range::Values intact = range.intact();
    const Range::Values old = range.durable();
    std::vector<Range::State> states;
    for (size_t word = 0; word < intact.size(); word++) {
        for (const auto &[base, other] : {std::pair(&old, &intact), std::pair(&intact, &old)}) {
            Range::Values values = *base;
            values[word] = (*other)[word];
            states.push_back(range.nearest(values, word));
            std::copy_n(other->begin(), word, values.begin());
            states.push_back(range.nearest(values));
        }
    }
    add_random_tears(range, RANDOM_TEARS, states);
    return states;
}

Range::State random_tear(const Range &range)
{
    std::vector<Range::State> states;
    add_random_tears(range, 1, states);
    return states[0];
}

// At most two words of which each tear changes one, if there are such.
std::optional<WeakSumTrial::Words> WeakSumTrial::two_words_in_all(const std::vector<Words> &tears)
{
    if (tears.empty())
        return Words();
    for (const uint64_t first : tears[0]) {
        const auto lacking =
            std::ranges::find_if(tears, [&](const Words &tear) { return !tear.contains(first); });
        if (lacking == tears.end())
            return Words{first};
        for (const uint64_t second : *lacking)
            if (Words both{first, second};
                std::ranges::all_of(tears, [&](const Words &tear) { return overlap(both, tear); }))
                return both;
    }
    return std::nullopt;
}

std::vector<Range::State> WeakSumTrial::next_tears(const WeakSum &sum, const Range &range,
                                                   const Range::State &valid,
                                                   const Versions &versions)
{
    if (is_ruled_out_)
        return {};
    const auto number_of = [](const Range::Word &word) { return uint64_t{word.read.word}; };
    const uint64_t first = number_of(std::ranges::min(range.words(), {}, number_of));
    const uint64_t last = number_of(std::ranges::max(range.words(), {}, number_of));
    const Range::Values intact = range.values(valid);
    std::vector<std::pair<Words, Range::State>> found;
    for (const Range::State &state : states_with_same_sum(range, valid, sum)) {
        if (versions.includes(state))
            continue;
        const Range::Values values = range.values(state);
        Words &changed = found.emplace_back(Words(), state).first;
        for (size_t i = 0; i < values.size(); i++)
            if (values[i] != intact[i])
                changed.insert(number_of(range.words()[i]) - first);
    }
    std::ranges::stable_sort(found, {}, [](const auto &each) { return each.first.size(); });

    std::vector<Range::State> tears;
    std::vector<Words> &rejected = rejected_[last - first];
    while (const std::optional<Words> suspects = two_words_in_all(rejected)) {
        const auto other = std::ranges::find_if(
            found, [&](const auto &each) { return !overlap(*suspects, each.first); });
        if (other == found.end()) {
            for (size_t i = 0; i < std::min(found.size(), SMALLEST_CANCELLING_TEARS); i++)
                tears.push_back(found[i].second);
            std::ranges::copy_if(states_with_other_stored_sum(range, valid, sum),
                                 std::back_inserter(tears),
                                 [&](const auto &state) { return !versions.includes(state); });
            return tears;
        }
        rejected.push_back(other->first);
        tears.push_back(other->second);
    }
    is_ruled_out_ = true;
    return tears;
}

} // namespace crashline
