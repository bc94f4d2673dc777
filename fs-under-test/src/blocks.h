/* The block allocator. */
#ifndef SIMURGH_BLOCKS_H
#define SIMURGH_BLOCKS_H

#include "volume.h"

void blocks_init(struct simurgh *v);
uint64_t blocks_free(const struct simurgh *v);
/* Takes up to `wanted` adjacent blocks into self->loose, and returns how many. */
uint64_t blocks_take(struct simurgh *v, struct actor *self, uint64_t affinity, uint64_t wanted,
                     uint64_t referrers);
/* Notes in self->loose the blocks that it is about to link or unlink. */
void blocks_note(struct actor *self, uint64_t referrers, uint64_t first, uint64_t count);
/* The loose blocks are all in use now. */
void blocks_keep(struct actor *self);
/* Frees the loose blocks that nothing refers to. */
void blocks_free_loose(struct simurgh *v, struct actor *self);
/* Settles a dead actor's loose blocks, and releases its segment's lock. */
void blocks_repair(struct simurgh *v, struct actor *dead);

#endif
