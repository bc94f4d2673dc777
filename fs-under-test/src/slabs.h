/* The allocator of objects: inodes, entries and hash blocks. */
#ifndef SIMURGH_SLABS_H
#define SIMURGH_SLABS_H

#include "volume.h"

void slab_hint(struct simurgh *v, enum kind kind, uint64_t block);
/* Sets the job's object of that role, or returns false. */
bool object_allocate(struct simurgh *v, struct actor *self, enum kind kind, enum role role);
/* Zeroes all of the object but its head. */
void object_zero(struct simurgh *v, uint64_t object, enum kind kind);
void object_clear_dirty(struct simurgh *v, uint64_t object);
void object_invalidate(struct simurgh *v, const struct actor *self, uint64_t object);
void object_release(struct simurgh *v, uint64_t object);
void objects_free_owned(struct simurgh *v, struct actor *self);

#endif
