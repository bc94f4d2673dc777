/* The settings of a process that a file system obeys: its users, groups, umask and RLIMIT_FSIZE. */
#ifndef SIMURGH_PRELOAD_PROCESS_SETTINGS_H
#define SIMURGH_PRELOAD_PROCESS_SETTINGS_H

#include "tables_lock.h"

#include <sys/resource.h>

/* Tells libsimurghfs the present settings. Leaves errno alone. */
void process_settings_changed(void);
void size_limit_read(struct simurgh *mounted);

void size_limit_signal(void);

/* Takes the C library's result of a call that can enlarge a file, and raises SIGXFSZ if it is due.
 */
static inline long size_limit_check(long result)
{
    if (result < 0 && errno == EFBIG)
        size_limit_signal();
    return result;
}

/* RLIMIT_FSIZE also holds for the layer's own memfds. These two raise the soft limit meanwhile. */
struct lifted_limit {
    bool is_lifted;
    struct rlimit before;
    struct tables_lock lock;
};

/* Returns false, with nothing to restore, if the hard limit is below `bytes`. */
bool size_limit_lift(rlim_t bytes, struct lifted_limit *lifted);
void size_limit_restore(const struct lifted_limit *lifted);

#endif
