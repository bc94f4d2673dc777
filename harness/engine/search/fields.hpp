// What earlier records have shown about each field: a word of a record, wherever the record lies.
#pragma once

#include "answers.hpp"
#include "range.hpp"

namespace crashline
{

// How the two values of a word differ. Recovery often gives zero a meaning of its own.
struct WordChange {
    uint8_t bytes = 0; // a bit for each
    bool keeps_zero = false, loses_to_zero = false;

    static WordChange of(const Range::Word &word);
    auto operator<=>(const WordChange &) const = default;
};

struct Field {
    // How often recovery rejected each change with no other word changed, by its code path.
    std::map<CodePath, std::map<WordChange, unsigned>> rejections;
    bool was_seen = false;     // in an examination that is over
    bool was_rejected = false; // perhaps with other words
    bool is_doubtful = false;  // it is probed each time

    // Whether the word's loss may be taken to be rejected, if some code path is the right one.
    [[nodiscard]] bool may_be_presumed(const Range::Word &word) const;
    // Whether it may, in a record that recovery rejects along this path.
    [[nodiscard]] bool is_presumed(const Range::Word &word, CodePath path) const;
};

class Fields
{
public:
    // One for each word. A field is known by the stack that stores it, and by its place among that
    // stack's words.
    std::vector<Field *> of(const Range &range);

private:
    std::unordered_map<Hash, Field, HashHasher> fields_;
};

} // namespace crashline
