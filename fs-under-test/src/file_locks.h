/* The advisory locks of fcntl and flock. */
#ifndef SIMURGH_FILE_LOCKS_H
#define SIMURGH_FILE_LOCKS_H

#include "volume.h"

void advisory_owner_left(struct simurgh *v, uint32_t owner);

#endif
