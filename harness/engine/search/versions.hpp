// The contents of a range that are no mere tear, and that even a sound checksum may accept.
#pragma once

#include "history.hpp"
#include "range.hpp"

namespace crashline
{

// Some of a range's contents, each with a state that has it.
class Versions
{
public:
    // Begins with the new contents, the old ones, and all zeros if the words can be.
    explicit Versions(const Range &range);

    // Adds the state that comes nearest to these values.
    void add(const Range::Values &values);
    // Adds the contents after each store in flight, in program order.
    void add_in_order();
    // Adds the contents that the range had earlier in the trace, and that a crash can bring back.
    void add_stale(WordHistory &history);

    [[nodiscard]] bool includes(const Range::State &state) const;
    // For each, the states that have it.
    [[nodiscard]] std::vector<Classes::Subset> subsets() const;

private:
    [[nodiscard]] bool is_possible(const Range::Values &values) const;

    const Range &range_;
    std::map<Range::Values, Range::State> states_;
};

} // namespace crashline
