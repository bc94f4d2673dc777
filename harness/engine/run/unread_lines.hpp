// Holds the oracle to the presumption under which lines are set aside (state/set_aside.hpp).
#pragma once

#include <unordered_set>

#include "runner.hpp"

namespace crashline
{

// A run may have read a line that is set aside. Earlier answers stand, since their runs did not.
// The crash points that are being searched must be made anew.
struct SetAsideLineWasRead : std::exception {};

class UnreadLines
{
public:
    // Returns true if no tracked run has read those lines. From then on no run may.
    bool presume_unread(uint64_t offset, uint64_t bytes);
    // Takes each tracked run before its answer is used. May throw SetAsideLineWasRead.
    void check(const TrackedReads &run);

    [[nodiscard]] const std::unordered_set<uint64_t> &presumed() const { return presumed_; }

private:
    std::unordered_set<uint64_t> read_, presumed_; // offsets of lines
    bool may_have_read_any_ = false;
    unsigned wrong_presumptions_ = 0;
};

} // namespace crashline
