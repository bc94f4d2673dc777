/* A mounted volume, and how offsets in its pool become addresses. */
#ifndef SIMURGH_VOLUME_H
#define SIMURGH_VOLUME_H

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "entry.h"
#include "persist.h"
#include "pool_locks.h"
#include "shared.h"

/* An inode as it was found. Its generation changes if it is freed and used again. */
struct handle {
    uint64_t inode, generation;
};

/* A slot of the open-file table. A duplicate has only `state` and `original`. */
struct file {
    OWN_LINE uint32_t state; /* FILE_OPEN, and a count of references */
    int original;
    int flags;
    uint32_t mode;
    struct handle handle;
    uint64_t position;
    struct shared_position *shared; /* if set, it replaces `position` and the settable flags */
};

struct identity {
    uid_t user;
    gid_t group;
    mode_t umask;
    int group_count;
    gid_t *groups;
};

struct simurgh {
    struct pool pool;
    uint32_t pkru_bits; /* see entry.h */
    struct shared *shared;
    uint64_t shared_bytes;
    uint64_t *used;           /* a bit for each block */
    uint64_t *hints[KINDS];   /* a bit for each block that may have a free object */
    uint64_t *summary[KINDS]; /* a bit for each word of hints that may have a bit */
    char *shadows;
    struct identity identity;
    struct simurgh_options options;
    char *path;
    int process, child; /* slots; -1 for none */
    int thread_process; /* whose thread slots this process uses; -1 for none */
    void *token, *child_token;
    struct file *files;
    uint32_t lowest_closed; /* a hint */
    uint32_t slots_touched;
    uint64_t max_file_bytes; /* the format's limit, or this process's if that is lower */
    struct simurgh *next;
};

static inline void *address_at(const struct simurgh *v, uint64_t offset)
{
    return v->pool.base + offset;
}

static inline uint64_t offset_of(const struct simurgh *v, const void *address)
{
    return (const char *)address - v->pool.base;
}

static inline uint64_t *word_at(const struct simurgh *v, uint64_t offset)
{
    return address_at(v, offset);
}

static inline struct inode *inode_at(const struct simurgh *v, uint64_t offset)
{
    return address_at(v, offset);
}

static inline uint8_t *slab_byte(const struct simurgh *v, uint64_t block)
{
    return address_at(v, SLAB_TABLE + block);
}

static inline enum kind kind_of(const struct simurgh *v, uint64_t object)
{
    return LOAD(*slab_byte(v, object / BLOCK_BYTES));
}

static inline struct shadow *shadow_of(const struct simurgh *v, uint64_t inode)
{
    return (struct shadow *)(v->shadows + inode / SHADOW_RATIO);
}

static inline bool is_current(const struct simurgh *v, struct handle handle)
{
    uint64_t head = LOAD(*word_at(v, handle.inode));
    return (head & (HEAD_GENERATION | HEAD_VALID)) == (handle.generation | HEAD_VALID);
}

static inline bool is_gone(const struct simurgh *v, struct handle dir)
{
    return LOAD(inode_at(v, dir.inode)->links) == 0 || !is_current(v, dir);
}

static inline uint64_t blocks_for(uint64_t bytes)
{
    return (bytes + BLOCK_BYTES - 1) / BLOCK_BYTES;
}

/* The clock of the kernel's file systems: cheap, and it moves once a tick. */
static inline int64_t tick_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static inline uint64_t monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000UL + now.tv_nsec;
}

static inline int64_t now_ns(const struct simurgh *v)
{
    return v->options.clock ? v->options.clock() : tick_ns();
}

static inline void raise_mark(uint32_t *mark, uint32_t value)
{
    for (uint32_t seen = LOAD(*mark); seen < value; seen = LOAD(*mark))
        (void)SWAP_IF(*mark, seen, value);
}

#endif
