/* Pools on a DAX file system or a DAX device. */
#ifndef SIMURGH_DAX_H
#define SIMURGH_DAX_H

#include "pool.h"

/* Sets `base`, `file_bytes` and `alignment`. Returns false if the pool is not on DAX, or if the
 * kernel does not say enough about it or refuses the mapping. */
bool dax_map(struct pool *pool, int fd, bool writable);

/* Whether the processor's caches survive a power failure (eADR), for every NVDIMM. */
bool caches_are_persistent(void);

#endif
