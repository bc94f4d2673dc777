// What one reading of a whole trace tells, before any crash state is built.
#pragma once

#include <set>

#include "history.hpp"
#include "operations.hpp"
#include "reads.hpp"
#include "trace.hpp"

namespace crashline
{

struct Survey {
    uint64_t stores = 0;
    uint64_t switches = 0;   // from one thread's event to another's
    bool has_stacks = false; // of stores
    std::set<uint32_t> storing_threads;
    std::vector<uint64_t> largest_pool_bytes;
    WatchedBytes watched;
    InitialLines initial_lines;

    PoolSet stored_pools = 0;
    PoolSet changed_pools = 0;        // those in which some store changed a byte
    PoolSet transient_pools = 0;      // those created or removed after the first store
    uint64_t last_changing_store = 0; // see StoreNumbers

    // Set if no pool had contents, and all were absent or empty by the first store. It is the
    // number of events that had happened when they first were so.
    std::optional<uint64_t> pools_new_from;
    // Two signs that new pools are in use. The first says, by a store's number, whether it changed
    // a byte that was not zero. The second is the first store whose chain of calls had changed the
    // same pool before an earlier fence or sync.
    std::vector<bool> overwrites;
    uint64_t first_repeating_store = UINT64_MAX;

    std::vector<Boundary> boundaries;
    uint64_t operations = 0; // that ended
    std::vector<Boundary> unended_operations;
};

// Leaves the final image in the Timeline.
Survey take_survey(const Trace &trace, Timeline &timeline, const Heartbeat &heartbeat);

} // namespace crashline
