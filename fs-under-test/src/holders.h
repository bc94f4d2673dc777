/* Holders: names for the threads that are in a call, which any process can test for death. */
#ifndef SIMURGH_HOLDERS_H
#define SIMURGH_HOLDERS_H

#include "volume.h"

/* A holder is one word, never 0. Its high half is the generation of a thread slot, and its low half
 * is that slot's number plus 1. */
static inline uint32_t holder_slot(uint64_t holder)
{
    return (uint32_t)holder - 1;
}

static inline int holder_process(uint64_t holder)
{
    return (int)(holder_slot(holder) / THREAD_SLOTS);
}

/* Makes the calling thread a holder until holder_end. Returns 0 if this process's first `limit`
 * thread slots are all taken. */
uint64_t holder_begin(struct simurgh *v, uint32_t limit);
/* Ends with a locked instruction, and so with a barrier. */
void holder_end(struct simurgh *v, uint64_t holder);
/* Never true of a live thread. Makes no system call. */
MODELLED bool holder_is_dead(const struct simurgh *v, uint64_t holder);
/* Marks the threads of a dead process that the kernel could not mark. The caller has the kernel's
 * lock on that process's slot. */
void holders_mark_dead(struct simurgh *v, int process);
bool holder_is_this_thread(const struct simurgh *v);
/* Does what the kernel would if this thread died. A child of vfork holds thread slots under its
 * parent's thread id, so the kernel does not mark them when that child dies. */
void holders_mark_own_dead(struct simurgh *v);

#endif
