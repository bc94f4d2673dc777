// Lines that stay undecided for long, and that the oracle does not read: a mutex in the pool, say.
//
// Listing such a line at every crash point takes time in proportion to the square of the trace's
// length. So it is set aside: every image has its newest contents, and the others are only counted.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "state.hpp"

namespace crashline
{

class SetAsideLines
{
public:
    // Whether the oracle may be presumed not to read those bytes. If empty, nothing is set aside.
    using IsUnread = std::function<bool(uint64_t offset, uint64_t bytes)>;

    explicit SetAsideLines(IsUnread is_unread) : is_unread_(std::move(is_unread)) {}

    // Returns whether it has set the line aside. `age` is in crash points.
    bool take_if_old(const UndecidedLine &undecided, uint64_t age);
    // Counts the contents that the line's new pieces add. Returns false unless it stays set aside.
    bool follow(const Line &line);
    // Call when any of a line's pieces become durable or are dropped.
    void release(uint64_t offset);

    // The product of the numbers of contents of the lines.
    [[nodiscard]] const mpz_class &states() const { return states_; }
    // How many stacks have stored to any line that is or was set aside.
    [[nodiscard]] size_t stacks() const { return stacks_.size(); }

private:
    struct Counted {
        size_t pieces = 0;
        Block newest;
        std::unordered_set<Hash, HashHasher> contents;
    };

    void add_contents(Counted &counted, const UndecidedLine &line);

    IsUnread is_unread_;
    std::unordered_map<uint64_t, Counted> lines_;
    std::unordered_set<uint32_t> stacks_;
    mpz_class states_ = 1;
};

} // namespace crashline
