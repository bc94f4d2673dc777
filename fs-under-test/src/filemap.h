/* A file's map: the tree from file blocks to pool blocks. */
#ifndef SIMURGH_FILEMAP_H
#define SIMURGH_FILEMAP_H

#include "volume.h"

static inline unsigned map_height(uint64_t root)
{
    return (root & MAP_HEIGHT) >> MAP_HEIGHT_SHIFT;
}

/* The file blocks below one word at that height. */
static inline uint64_t map_span(unsigned height)
{
    return 1UL << (MAP_FANOUT_BITS * height);
}

/* The word for a file block, or 0; `*span` blocks from there are sure to be the same. */
uint64_t map_find(const struct simurgh *v, const struct inode *inode, uint64_t index,
                  uint64_t *span);
/* The word for a file block, made if need be, and how many lie in a row there. NULL when full. */
uint64_t *map_reach(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t index,
                    uint64_t *adjacent);
/* Frees the file blocks [first, end). */
void map_remove(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t first,
                uint64_t end);
uint64_t map_count(const struct simurgh *v, uint64_t word, unsigned height);

#endif
