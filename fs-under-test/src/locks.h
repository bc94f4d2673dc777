/* The locks of directory rows and files, which live in the shared DRAM. */
#ifndef SIMURGH_LOCKS_H
#define SIMURGH_LOCKS_H

#include "volume.h"

/* A lock's key is its place in the shared DRAM, and sorts in the order of LockList. */
#define KEY_OF_FILE (1UL << 63)
#define TREE_KEY offsetof(struct shared, tree_lock)

static inline uint64_t key_of(const struct simurgh *v, const uint64_t *lock)
{
    return (const char *)lock - (const char *)v->shared;
}

static inline uint64_t *lock_at(const struct simurgh *v, uint64_t key)
{
    return (uint64_t *)((char *)v->shared + (key & ~KEY_OF_FILE));
}

static inline uint64_t row_key(const struct simurgh *v, uint64_t dir, unsigned row)
{
    return key_of(v, &((struct directory_shadow *)shadow_of(v, dir))->rows[row]);
}

static inline uint64_t file_key(const struct simurgh *v, uint64_t inode)
{
    return key_of(v, &shadow_of(v, inode)->lock) | KEY_OF_FILE;
}

/* A lock that whoever removes the inode's last name must hold. */
static inline uint64_t guard_key(const struct simurgh *v, uint64_t inode)
{
    return kind_of(v, inode) == DIRECTORIES ? row_key(v, inode, 0) : file_key(v, inode);
}

uint64_t lock_wait_until_free(struct simurgh *v, const uint64_t *lock);

/* Waits until nobody holds the lock, and returns its word. */
static inline uint64_t lock_read_free(struct simurgh *v, const uint64_t *lock)
{
    uint64_t word = LOAD(*lock);
    return word & LOCK_HOLDER ? lock_wait_until_free(v, lock) : word;
}

static inline bool lock_unchanged(const uint64_t *lock, uint64_t word)
{
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return LOAD(*lock) == word;
}

bool lock_try(const struct actor *self, uint64_t *lock);
void lock_take(struct simurgh *v, struct actor *self, uint64_t key);
/* Whether every lock that the actor has noted names it as the holder. */
bool lock_holds_all(const struct simurgh *v, const struct actor *self);
void lock_release_all(struct simurgh *v, struct actor *self);
void lock_share(struct simurgh *v, struct actor *self, uint64_t inode);
void lock_unshare(struct actor *self);
void lock_drain_readers(struct simurgh *v, uint64_t inode);

#endif
