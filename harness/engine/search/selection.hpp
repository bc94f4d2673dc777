// Which states of a crash point the eager search takes.
#pragma once

#include "state.hpp"

namespace crashline
{

// Where each store that is not durable has its pieces: positions in the point's lines, by store.
std::map<uint64_t, std::vector<size_t>> lines_by_store(const CrashPoint &point);

// For each stack that has stores in flight, the newest of them.
std::map<uint32_t, uint64_t> newest_store_by_stack(const CrashPoint &point);

// Visits all of the point's states if it has at most `limit`, and otherwise up to `limit` distinct
// ones. Stops early when `visit` returns false.
using Select = void(const CrashPoint &point, uint64_t limit, uint64_t seed,
                    const std::function<bool(Crash &&)> &visit);

// Nothing, everything, each store with only what must precede it, each store missing, and then a
// seeded sample. The newest store of each stack comes before the others.
Select select_states;

// A kernel copies whole blocks, and each copy is one store. So after the newest stores come their
// pairs, each sector alone and missing, two tears of each sector, and only then the other stores.
// The sample is small, and tears no sector.
Select select_kernel_states;

} // namespace crashline
