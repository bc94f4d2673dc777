#include "versions.hpp"

#include <ranges>

namespace crashline
{

namespace
{

constexpr size_t CHANGES_UNDONE_MAX = 256; // of each word

} // namespace

Versions::Versions(const Range &range) : range_(range)
{
    add(range.intact());
    add(range.durable());
    if (const Range::Values zeros(range.words().size()); is_possible(zeros))
        add(zeros);
}

bool Versions::is_possible(const Range::Values &values) const
{
    for (size_t i = 0; i < values.size(); i++)
        if (std::ranges::count(range_.words()[i].values, values[i]) == 0)
            return false;
    return true;
}

void Versions::add(const Range::Values &values)
{
    const Range::State state = range_.nearest(values);
    states_.try_emplace(range_.values(state), state);
}

void Versions::add_in_order()
{
    std::map<uint64_t, std::vector<std::pair<size_t, Piece>>> by_store;
    for (size_t i = 0; i < range_.words().size(); i++)
        for (const Piece &piece : range_.pieces_of(range_.words()[i]))
            by_store[piece.store].emplace_back(i, piece);
    Range::Values values = range_.durable();
    for (const auto &[store, pieces] : by_store) {
        for (const auto &[i, piece] : pieces)
            values[i] = ((values[i] & ~byte_mask(piece.bytes)) | piece.value) &
                        byte_mask(range_.words()[i].read.bytes);
        add(values);
    }
}

void Versions::add_stale(WordHistory &history)
{
    // The value of a word as an epoch began, newest epoch first.
    std::map<uint64_t, std::map<size_t, uint64_t>, std::greater<>> by_epoch;
    for (size_t i = 0; i < range_.words().size(); i++) {
        const Range::Word &word = range_.words()[i];
        const auto changes = history.changes(word.read.word, range_.pieces_of(word).front().event);
        for (const auto &change : changes.last(std::min(changes.size(), CHANGES_UNDONE_MAX)))
            by_epoch[change.epoch].try_emplace(i, change.before & byte_mask(word.read.bytes));
    }
    Range::Values values = range_.durable();
    for (const auto &[epoch, words] : by_epoch) {
        for (const auto &[i, value] : words)
            values[i] = value;
        if (is_possible(values))
            add(values);
    }

    // A record that was retired before the trace began has no history, but has often been cleared.
    values = range_.durable();
    for (size_t i = 0; i < values.size(); i++)
        if (values[i] == 0)
            values[i] = range_.words()[i].values[0];
    add(values);
}

bool Versions::includes(const Range::State &state) const
{
    return states_.contains(range_.values(state));
}

std::vector<Classes::Subset> Versions::subsets() const
{
    std::vector<Classes::Subset> subsets;
    for (const Range::State &state : states_ | std::views::values)
        subsets.push_back(range_.alike(state));
    return subsets;
}

} // namespace crashline
