// The words in flight that one run read, and the values that they take in one set of states.
#pragma once

#include "classes.hpp"

namespace crashline
{

class Range
{
public:
    struct Word {
        Read read;
        size_t line;                  // a position in `lines()`
        std::vector<uint64_t> values; // of the bytes read; the first is that of the set's member
        uint64_t durable;
    };
    // The options of `number`, a line of the crash point, that the set allows.
    struct LineOptions {
        size_t number;
        std::vector<uint32_t> options;
        std::vector<size_t> words; // positions in `words()`
    };
    using State = std::vector<uint32_t>;  // an option for each line
    using Values = std::vector<uint64_t>; // one for each word

    // The words keep the order in which they were first read.
    Range(const Classes &classes, const Classes::Set *set, const std::vector<Read> &reads);
    // Only these of the words, in the states that agree with the member in all of `fixed`.
    [[nodiscard]] Range part(const std::vector<Read> &words, const std::vector<Read> &fixed) const;

    [[nodiscard]] const std::vector<Word> &words() const { return words_; }
    [[nodiscard]] const std::vector<LineOptions> &lines() const { return lines_; }
    [[nodiscard]] const Line &line_of(const Word &word) const;
    // The stores in flight to a word, in order.
    [[nodiscard]] std::vector<Piece> pieces_of(const Word &word) const;
    // Whether some byte has two stores in flight.
    [[nodiscard]] bool is_rewritten() const;
    // How many different contents the words have together.
    [[nodiscard]] double contents() const;

    [[nodiscard]] uint64_t value(const Word &word, uint32_t option) const;
    [[nodiscard]] Values values(const State &state) const;
    [[nodiscard]] State member() const;
    [[nodiscard]] Values intact() const; // those of the member
    [[nodiscard]] Values durable() const;
    // The state that has most of these values. It has that of the word `exact`, if any state does.
    [[nodiscard]] State nearest(const Values &wanted, size_t exact = SIZE_MAX) const;
    [[nodiscard]] Crash crash(const State &state) const;
    // All states in which the words have the same values as in this one.
    [[nodiscard]] Classes::Subset alike(const State &state) const;

private:
    using OptionsOf = std::function<std::vector<uint32_t>(size_t line)>;

    Range(Crash member, const std::vector<Read> &reads, const OptionsOf &options_of);

    Crash member_;
    std::vector<Word> words_;
    std::vector<LineOptions> lines_;
};

} // namespace crashline
