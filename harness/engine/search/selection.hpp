// Which states of a crash point the eager search takes.
#pragma once

#include "state.hpp"

namespace crashline
{

// Where each store that is not durable has its pieces: positions in the point's lines, by store.
std::map<uint64_t, std::vector<size_t>> lines_by_store(const CrashPoint &point);

// For each stack that has stores in flight, the newest of them.
std::map<uint32_t, uint64_t> newest_store_by_stack(const CrashPoint &point);

// Visits all of the point's states if it has at most `limit`. Otherwise visits `limit` distinct
// ones: nothing, everything, each store with only what must precede it, each store missing, and
// then a seeded sample. The newest store of each stack comes before the others. Stops early when
// `visit` returns false.
void select_states(const CrashPoint &point, uint64_t limit, uint64_t seed,
                   const std::function<bool(Crash &&)> &visit);

} // namespace crashline
