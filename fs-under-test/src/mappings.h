/* Shared mappings of files. */
#ifndef SIMURGH_MAPPINGS_H
#define SIMURGH_MAPPINGS_H

#include "volume.h"

/* -EBUSY if the file is mapped and has blocks from `offset` on. The caller holds its lock. */
int mapping_permits_cut(struct simurgh *v, uint64_t inode, uint64_t offset);
/* Zeroes the last block beyond the file's size, which a mapping shows. The caller holds the lock.
 */
void mapping_zero_tail(struct simurgh *v, const struct inode *inode);

#endif
