// Reduces one failing state to the fewest lost stores, and finds the survivor that exposes them.
#pragma once

#include "state.hpp"

namespace crashline
{

struct StoreNote {
    uint64_t store = 0;
    uint32_t stack = 0;
    uint64_t offset = 0, bytes = 0; // of the part in question; 0 bytes if that is not known
    bool partly = false;            // other words of the store fared differently
    bool tears_sector = false;      // some of them within a sector that it fills
};

enum class Shape : uint8_t {
    REORDERED,   // `lost` is missing although the later `survivor` has persisted
    OUTLIVED,    // the same, but the survivor is durable and need not be the one that matters
    IN_ORDER,    // nothing is out of order: the state is bad from `survivor` on
    ALREADY_BAD, // even the durable stores alone fail
};

struct Shrunk {
    Crash crash;
    Shape shape = Shape::ALREADY_BAD;
    std::vector<StoreNote> lost;
    std::optional<StoreNote> survivor;
};

using Test = std::function<bool(const Crash &)>;

// The stores that a state loses, or keeps, in the order in which they were made.
std::vector<StoreNote> stores_in(const Crash &crash, bool kept);

bool tears_a_sector(const Crash &crash);

// The crash, less every store made after that one.
Crash until(const Crash &crash, uint64_t last_store);

// `fails` holds for `crash`. Every state that it is asked about obeys the rules.
Shrunk shrink(const Crash &crash, const Test &fails);

// The store at which `holds` becomes true as the stores that `crash` keeps are added in order, or
// nothing if it holds without any of them.
std::optional<StoreNote> first_store_needed(const Crash &crash, const Test &holds);

} // namespace crashline
