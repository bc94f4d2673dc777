/* Mappings of the volume's files. */
#ifndef SIMURGH_PRELOAD_MAPPING_CALLS_H
#define SIMURGH_PRELOAD_MAPPING_CALLS_H

#include "interpose.h"

/* Whether the addresses overlap a shared mapping of the volume. */
bool is_volume_mapping(const void *start, size_t length);
/* Whether this process has made a private mapping of the volume. */
bool has_private_mappings(void);
/* A new memfd with a copy of that range of the file at its start, or -1 with errno set. */
int copy_to_memory(int file, off_t offset, size_t length, const char *name);

#endif
