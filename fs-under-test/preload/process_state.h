/* The layer's part of what the kernel keeps for each process.
 *
 * A child of vfork runs in its parent's memory, but has descriptors, a working directory, locks and
 * limits of its own. So all of that lies in one structure, and the child works on a copy.
 */
#ifndef SIMURGH_PRELOAD_PROCESS_STATE_H
#define SIMURGH_PRELOAD_PROCESS_STATE_H

#include "interpose.h"

#include <sys/resource.h>

#define MAX_NUMBERS (1 << 20)
#define SPARES_END 1024 /* only lower numbers are kept as spares */

struct process_state {
    bool is_vfork_child;
    bool has_changed_settings;
    rlim_t size_limit;               /* RLIMIT_FSIZE, once the volume is mounted */
    struct simurgh_owner lock_owner; /* of its POSIX locks, once it takes one */
    int working_directory_plus_one;  /* see working_directory.h */

    /* See numbers.c. */
    int numbers_end; /* all numbers from here on are the host's */
    int spare_count, spares_given_to_host;
    uint64_t closed_on_host; /* a bit for each number below 64 that was seen to become free */
    uint64_t spares[SPARES_END / 64];
    uint16_t numbers[MAX_NUMBERS];
};

extern THREAD_LOCAL struct process_state *this_process;

#endif
