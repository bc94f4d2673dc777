/* Waiting for the holder of a lock, by spinning or by sleeping. */
#ifndef SIMURGH_WAITING_H
#define SIMURGH_WAITING_H

#include "volume.h"

struct waiting {
    uint64_t since_ns, decided_ns, spin_ns, sleep_ns;
    uint32_t pauses;
    bool queued;
};

/* One round of waiting for an actor to change `*word` from `seen`. Start with all zeros. */
void wait_for(struct simurgh *v, struct waiting *waiting, uint32_t holder, const uint64_t *word,
              uint64_t seen);
void wait_end(struct simurgh *v, struct waiting *waiting);
/* Wakes the threads that sleep on the actor. A barrier must come between unlocking and this. */
void wake_waiters(struct actor *actor);
/* The same with a barrier of its own, for an actor that has unlocked in the middle of its call. */
void wake_waiters_now(struct actor *actor);

#endif
