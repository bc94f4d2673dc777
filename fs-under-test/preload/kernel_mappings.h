/* What the kernel says of this process's mappings, in /proc/self/maps. */
#ifndef SIMURGH_PRELOAD_KERNEL_MAPPINGS_H
#define SIMURGH_PRELOAD_KERNEL_MAPPINGS_H

#include "interpose.h"

struct kernel_mapping {
    int protection;
    char name[64]; /* of the first mapping in the range, cut to fit */
};

/* Returns false unless the whole range is mapped with one protection. Calls no malloc, and leaves
 * errno alone. */
bool kernel_mapping_find(const void *start, size_t length, struct kernel_mapping *mapping);

#endif
