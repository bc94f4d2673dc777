/* Shared mappings of files. */
#ifndef SIMURGH_MAPPINGS_H
#define SIMURGH_MAPPINGS_H

#include "volume.h"

/* -EBUSY if the file is mapped and has blocks from `offset` on. The caller holds its lock. */
int mapping_permits_cut(struct simurgh *v, uint64_t inode, uint64_t offset);

#endif
