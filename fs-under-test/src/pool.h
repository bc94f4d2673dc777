/* A pool: the file or device that holds a volume, mapped into memory. */
#ifndef SIMURGH_POOL_H
#define SIMURGH_POOL_H

#include <libpmem2.h>
#include <stdbool.h>
#include <sys/param.h> /* MIN and MAX */

#include "format.h"
#include "refusal.h"

struct pool {
    char *base;
    uint64_t file_bytes;
    uint64_t blocks;
    uint64_t root;
    size_t alignment;
    bool by_page;          /* on an ordinary file, where each flush is an msync */
    struct pmem2_map *map; /* unless dax_map has mapped it */
    pmem2_flush_fn flush;
    pmem2_drain_fn drain;
    pmem2_memcpy_fn copy;
    pmem2_memset_fn fill;
};

bool is_tmpfs_file(int fd);
int pool_map(struct pool *pool, int fd, bool writable, struct simurgh_cause *cause);
void pool_unmap(struct pool *pool);

/* Refuses all but a whole pool of this format, and sets `blocks` and `root`. */
int pool_identify(struct pool *pool, struct simurgh_cause *cause);
uint64_t superblock_checksum(const struct superblock *super);

#endif
