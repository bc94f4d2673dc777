/* The one lock of the layer's tables: descriptor numbers, descriptions and mappings.
 *
 * It is recursive, because libsimurghfs's own calls and signal handlers come back into the layer.
 * In a process with one thread it only counts. Nothing may call malloc while it is held.
 */
#ifndef SIMURGH_PRELOAD_TABLES_LOCK_H
#define SIMURGH_PRELOAD_TABLES_LOCK_H

#include "interpose.h"

#include <sys/single_threaded.h>

/* How many times the holder has taken the lock. */
extern unsigned tables_lock_depth;

struct tables_lock {
    bool is_acquired; /* false if this thread held it already, or is the only one */
    int cancel_state;
};

struct tables_lock tables_acquire(void);
void tables_release(int cancel_state);

static inline struct tables_lock tables_lock(void)
{
    struct tables_lock lock = __libc_single_threaded ? (struct tables_lock){0} : tables_acquire();
    tables_lock_depth++;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return lock;
}

/* Returns false at once if another thread has the lock. */
bool tables_try_lock(struct tables_lock *lock);

static inline void tables_unlock(struct tables_lock lock)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    tables_lock_depth--;
    if (lock.is_acquired)
        tables_release(lock.cancel_state);
}

#endif
