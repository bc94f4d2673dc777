#include "answers.hpp"

#include <algorithm>

#include "line.hpp"

namespace crashline
{

namespace
{

uint64_t value_of(Read read, const Image &image)
{
    return image.word(read.offset()) & byte_mask(read.bytes);
}

std::vector<Read> without(const std::vector<Read> &reads, const std::vector<Read> &known)
{
    if (reads.size() >= known.size() && std::equal(known.begin(), known.end(), reads.begin()))
        return {reads.begin() + static_cast<ptrdiff_t>(known.size()), reads.end()};
    std::unordered_map<uint64_t, uint8_t> seen;
    for (const Read read : known)
        seen[read.word] |= read.bytes;
    std::vector<Read> rest;
    for (Read read : reads) {
        read.bytes &= ~seen[read.word];
        if (read.bytes != 0)
            rest.push_back(read);
    }
    return rest;
}

} // namespace

size_t ImageAnswers::Table::place(uint64_t low, uint32_t high) const
{
    for (size_t at = low;; at++) {
        const Entry &entry = entries[at &= entries.size() - 1];
        if (entry.outcome == NO_OUTCOME || (entry.low == low && entry.high == high))
            return at;
    }
}

OutcomeId ImageAnswers::find(Hash image) const
{
    const Table &table = tables_.at(image >> 120);
    return table.entries[table.place(image, image >> 64)].outcome;
}

void ImageAnswers::add(Hash image, OutcomeId outcome)
{
    Table &table = tables_.at(image >> 120);
    if (4 * ++table.used > 3 * table.entries.size())
        for (const Entry &entry :
             std::exchange(table.entries, std::vector<Entry>(2 * table.entries.size())))
            if (entry.outcome != NO_OUTCOME)
                table.entries[table.place(entry.low, entry.high)] = entry;
    const Entry entry{static_cast<uint64_t>(image), static_cast<uint32_t>(image >> 64), outcome};
    table.entries[table.place(entry.low, entry.high)] = entry;
}

ReadTree::Walk ReadTree::walk(Hash root, const Image &image, std::vector<Read> *reads) const
{
    for (Hash edge = root;;) {
        const auto found = paths_.find(edge);
        if (found == paths_.end())
            return {std::nullopt, edge};
        const std::vector<Step> &steps = found->second.steps;
        const auto parting = std::ranges::find_if(steps, [&](const Step &step) {
            if (reads)
                reads->push_back(step.read);
            return value_of(step.read, image) != step.value;
        });
        if (parting == steps.end())
            return {found->second.leaf};
        edge = hash_of(parting - steps.begin(),
                       {static_cast<uint64_t>(edge), static_cast<uint64_t>(edge >> 64),
                        value_of(parting->read, image)});
    }
}

void ReadTree::add(Hash root, const Image &image, const std::vector<Read> &reads, Leaf leaf)
{
    std::vector<Read> on_the_way;
    const Walk walked = walk(root, image, &on_the_way);
    if (walked.leaf)
        return;
    Path &path = paths_[walked.edge];
    for (const Read read : without(reads, on_the_way))
        path.steps.push_back({read, value_of(read, image)});
    steps_ += path.steps.size() + (leaf.recovery ? 4 * leaf.recovery->size() : 0) + 8;
    path.leaf = std::move(leaf);
}

} // namespace crashline
