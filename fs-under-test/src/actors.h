/* Actors: the calls in progress, and the clean-up after a call whose thread died. */
#ifndef SIMURGH_ACTORS_H
#define SIMURGH_ACTORS_H

#include "volume.h"

/* NULL if this thread is in a call already, as in a signal handler. `bytes` is what the call will
 * read or write, for those who wait for it. A call counts as one block at least. */
struct actor *actor_begin_work(struct simurgh *v, uint64_t bytes);
uint64_t actor_own_work(void);

static inline struct actor *actor_begin(struct simurgh *v)
{
    return actor_begin_work(v, 0);
}

void actor_end(struct actor *self);
void actor_clean_up(struct simurgh *v, struct actor *self);
void actor_help_if_dead(struct simurgh *v, uint32_t id);
/* Cleans up after all dead threads and processes. */
MODELLED void reap(struct simurgh *v);

#endif
