/* The calls on a descriptor's data. */
#ifndef SIMURGH_IO_H
#define SIMURGH_IO_H

#include "volume.h"

/* Truncates or extends a file, as far as its mappings and the size limit allow. The caller holds
 * the file's lock. */
int file_resize(struct simurgh *v, struct actor *self, uint64_t object, uint64_t size);

#endif
