// The lazy search at one crash point: its states, split into classes by what the oracle reads.
#pragma once

#include <deque>

#include "reads.hpp"
#include "state.hpp"

namespace crashline
{

// A set of states is a choice of options for each line. Running the oracle on one member splits the
// set: the members that agree on every byte read are settled, and for each read and each other
// value there is an open set that agrees on all earlier reads. These parts never overlap and leave
// nothing out, which `finish` checks by counting.
class Classes
{
public:
    // Narrows the set of `parent`, or of all states if that is null.
    struct Set {
        const Set *parent;
        size_t line;
        std::vector<uint32_t> options;
    };

    // The options that are left to some lines.
    using Subset = std::map<size_t, std::vector<uint32_t>>;

    // It keeps at most `limit` sets, and is incomplete past that.
    Classes(const CrashPoint &point, uint64_t limit);

    // The sets that still need an oracle's answer.
    std::deque<const Set *> open{nullptr};

    // The member that keeps the most stores.
    [[nodiscard]] Crash member(const Set *set) const;
    [[nodiscard]] std::vector<uint32_t> options_of(const Set *set, size_t line) const;
    // `reads` is null if the run may have read anything.
    void settle(const Set *set, const std::vector<Read> *reads);
    // Splits the set by `reads`, as `settle` does. Of the states that agree with its member, it
    // opens the subsets, which must not overlap, and takes the others on trust.
    void trust(const Set *set, const std::vector<Read> &reads, const std::vector<Subset> &subsets);

    [[nodiscard]] const mpz_class &total() const { return total_; }
    [[nodiscard]] const mpz_class &covered() const { return covered_; }
    // Whether every state is settled or trusted.
    [[nodiscard]] bool finish() const;

private:
    using Narrowed = std::map<size_t, const Set *>; // the narrowest set for each line

    static Narrowed narrowed(const Set *set);
    const Set *split(const Set *set, size_t line, Read read, Narrowed &lines);
    const Set *split(const Set *set, const std::vector<Read> &reads, Narrowed &lines);
    [[nodiscard]] mpz_class states_in(const Narrowed &lines) const;

    const CrashPoint &point_;
    uint64_t limit_;
    std::deque<Set> sets_;
    uint64_t opened_ = 1;
    bool dropped_ = false;
    mpz_class total_, covered_, trusted_;
};

} // namespace crashline
