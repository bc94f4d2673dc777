/* The owners of advisory locks. */
#ifndef SIMURGH_LOCK_OWNERS_H
#define SIMURGH_LOCK_OWNERS_H

#include "volume.h"

/* Whether any process has the kernel's lock on that byte of the pool. True if that is unknown. */
bool pool_is_held(const struct simurgh *v, off_t byte);

#endif
