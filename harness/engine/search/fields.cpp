#include "fields.hpp"

namespace crashline
{

namespace
{

constexpr unsigned REJECTIONS_TO_PRESUME = 2;

// The numbers of the first and the last word that each stack has in flight in the range's lines.
std::map<uint32_t, std::pair<uint64_t, uint64_t>> spans_by_stack(const Range &range)
{
    std::map<uint32_t, std::pair<uint64_t, uint64_t>> spans;
    for (const Range::LineOptions &each : range.lines()) {
        if (each.words.empty())
            continue;
        const Line &line = range.line_of(range.words()[each.words[0]]);
        for (const Piece &piece : line.pieces) {
            const uint64_t word = line.offset / WORD_BYTES + piece.word;
            auto &[first, last] = spans.try_emplace(piece.stack, word, word).first->second;
            first = std::min(first, word);
            last = std::max(last, word);
        }
    }
    return spans;
}

} // namespace

WordChange WordChange::of(const Range::Word &word)
{
    WordChange change{.keeps_zero = word.values[0] == 0, .loses_to_zero = word.values[1] == 0};
    for (size_t byte = 0; byte < WORD_BYTES; byte++)
        if ((word.values[0] ^ word.values[1]) >> 8 * byte & 0xff)
            change.bytes |= 1 << byte;
    return change;
}

bool Field::may_be_presumed(const Range::Word &word) const
{
    return !is_doubtful && !rejections.empty() && word.values.size() == 2;
}

// A checksum may cover only some bytes of a word, so the change must include one that it rejected.
bool Field::is_presumed(const Range::Word &word, CodePath path) const
{
    const auto along_path = rejections.find(path);
    if (!may_be_presumed(word) || along_path == rejections.end())
        return false;
    const WordChange change = WordChange::of(word);
    unsigned count = 0;
    for (const auto &[rejected, times] : along_path->second)
        if ((rejected.bytes & ~change.bytes) == 0 && rejected.keeps_zero == change.keeps_zero &&
            rejected.loses_to_zero == change.loses_to_zero)
            count += times;
    return count >= REJECTIONS_TO_PRESUME;
}

std::vector<Field *> Fields::of(const Range &range)
{
    const auto spans = spans_by_stack(range);
    std::vector<Field *> found;
    for (const Range::Word &word : range.words()) {
        const uint32_t stack = range.pieces_of(word).back().stack;
        const auto [first, last] = spans.at(stack);
        found.push_back(&fields_[hash_of(stack, {word.read.word - first, last - word.read.word})]);
    }
    return found;
}

} // namespace crashline
