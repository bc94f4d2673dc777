/* The names that an oracle's run looked up, and the folders that it listed, as a Bloom filter. The
 * Valgrind tool fills it, so this header is C. */
#ifndef CRASHLINE_LOOKUPS_H
#define CRASHLINE_LOOKUPS_H

#include <stddef.h>
#include <stdint.h>

enum { CL_LOOKUP_WORDS = 2048 };

struct cl_lookups {
    uint64_t bits[CL_LOOKUP_WORDS];
    /* That succeeds only if they are empty, so each that it looked up counts as listed. */
    uint32_t may_remove_folders;
    uint32_t are_unknown; /* the run may have depended on any name */
};

/* The key is one part of a path, or the 8 bytes of a folder's inode number. FNV-1a. */
static inline uint32_t cl_lookup_bit(const void *key, size_t bytes)
{
    uint32_t hash = 0x811c9dc5;
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const uint8_t *)key)[i]) * 0x01000193;
    return (hash ^ hash >> 17) % (CL_LOOKUP_WORDS * 64);
}

#endif
