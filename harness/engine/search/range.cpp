#include "range.hpp"

#include <set>

namespace crashline
{

namespace
{

uint64_t bytes_read(const Block &content, Read read)
{
    return content[read.word & (content.words() - 1)] & byte_mask(read.bytes);
}

// One read for each word of the point's lines, in the order of the first.
std::vector<Read> by_word(const CrashPoint &point, const std::vector<Read> &reads)
{
    std::vector<Read> merged;
    std::unordered_map<uint64_t, size_t> positions;
    for (const Read read : reads) {
        if (point.find_line(read.offset()) == point.lines.size())
            continue;
        const auto [found, is_new] = positions.try_emplace(read.word, merged.size());
        if (is_new)
            merged.push_back(read);
        merged[found->second].bytes |= read.bytes;
    }
    return merged;
}

} // namespace

Range::Range(const Classes &classes, const Classes::Set *set, const std::vector<Read> &reads)
    : Range(classes.member(set), reads, [&](size_t line) { return classes.options_of(set, line); })
{
}

Range::Range(Crash member, const std::vector<Read> &reads, const OptionsOf &options_of)
    : member_(std::move(member))
{
    const CrashPoint &point = *member_.point;
    std::map<size_t, size_t> positions;
    for (const Read read : by_word(point, reads)) {
        const size_t number = point.find_line(read.offset());
        const auto [found, is_new] = positions.try_emplace(number, lines_.size());
        if (is_new)
            lines_.push_back({number, options_of(number)});
        LineOptions &line = lines_[found->second];
        Word word{read, found->second, {}, bytes_read(point.lines[number]->line().durable, read)};
        std::set<uint64_t> seen;
        for (const uint32_t option : line.options)
            if (seen.insert(value(word, option)).second)
                word.values.push_back(value(word, option));
        if (word.values.size() > 1) {
            line.words.push_back(words_.size());
            words_.push_back(std::move(word));
        }
    }
}

Range Range::part(const std::vector<Read> &words, const std::vector<Read> &fixed) const
{
    const CrashPoint &point = *member_.point;
    const std::vector<Read> fixed_words = by_word(point, fixed);
    const auto options_of = [&](size_t number) {
        const std::vector<Option> &all = point.lines[number]->options();
        std::vector<uint32_t> left =
            std::ranges::find(lines_, number, &LineOptions::number)->options;
        for (const Read read : fixed_words) {
            if (point.find_line(read.offset()) != number)
                continue;
            const uint64_t kept = bytes_read(all[left[0]].content, read);
            std::erase_if(left,
                          [&](uint32_t i) { return bytes_read(all[i].content, read) != kept; });
        }
        return left;
    };
    return {member_, words, options_of};
}

const Line &Range::line_of(const Word &word) const
{
    return member_.point->lines[lines_[word.line].number]->line();
}

std::vector<Piece> Range::pieces_of(const Word &word) const
{
    const Line &line = line_of(word);
    std::vector<Piece> pieces;
    for (const Piece &piece : line.pieces)
        if (line.offset / WORD_BYTES + piece.word == word.read.word &&
            (piece.bytes & word.read.bytes))
            pieces.push_back(piece);
    return pieces;
}

bool Range::is_rewritten() const
{
    for (const Word &word : words_) {
        uint8_t written = 0;
        for (const Piece &piece : pieces_of(word))
            if (std::exchange(written, written | piece.bytes) & piece.bytes)
                return true;
    }
    return false;
}

double Range::contents() const
{
    double product = 1;
    for (const LineOptions &line : lines_) {
        std::set<Values> distinct;
        for (const uint32_t option : line.options) {
            Values content;
            for (const size_t word : line.words)
                content.push_back(value(words_[word], option));
            distinct.insert(std::move(content));
        }
        product *= static_cast<double>(distinct.size());
    }
    return product;
}

uint64_t Range::value(const Word &word, uint32_t option) const
{
    const UndecidedLine &line = *member_.point->lines[lines_[word.line].number];
    return bytes_read(line.options()[option].content, word.read);
}

Range::Values Range::values(const State &state) const
{
    Values found;
    for (const Word &word : words_)
        found.push_back(value(word, state[word.line]));
    return found;
}

Range::State Range::member() const
{
    State state;
    for (const LineOptions &line : lines_)
        state.push_back(line.options[0]);
    return state;
}

Range::Values Range::intact() const
{
    Values found;
    for (const Word &word : words_)
        found.push_back(word.values[0]);
    return found;
}

Range::Values Range::durable() const
{
    Values found;
    for (const Word &word : words_)
        found.push_back(word.durable);
    return found;
}

Range::State Range::nearest(const Values &wanted, size_t exact) const
{
    State state;
    for (const LineOptions &line : lines_) {
        const auto misses = [&](uint32_t option) {
            size_t count = 0;
            for (const size_t word : line.words)
                if (value(words_[word], option) != wanted[word])
                    count += word == exact ? line.words.size() : 1;
            return count;
        };
        const bool is_member = misses(line.options[0]) == 0;
        state.push_back(is_member ? line.options[0] : std::ranges::min(line.options, {}, misses));
    }
    return state;
}

Crash Range::crash(const State &state) const
{
    Crash crash = member_;
    for (size_t i = 0; i < lines_.size(); i++) {
        const size_t number = lines_[i].number;
        if (state[i] == lines_[i].options[0])
            continue;
        std::erase_if(crash.choices, [&](const Choice &choice) { return choice.line == number; });
        crash.choices.push_back({number, crash.point->lines[number]->options()[state[i]]});
    }
    return crash;
}

Classes::Subset Range::alike(const State &state) const
{
    Classes::Subset subset;
    for (size_t i = 0; i < lines_.size(); i++) {
        const auto agrees = [&](uint32_t option) {
            return std::ranges::all_of(lines_[i].words, [&](size_t word) {
                return value(words_[word], option) == value(words_[word], state[i]);
            });
        };
        std::ranges::copy_if(lines_[i].options, std::back_inserter(subset[lines_[i].number]),
                             agrees);
    }
    return subset;
}

} // namespace crashline
