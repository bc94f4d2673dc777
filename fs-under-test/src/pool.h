/* A mapped pool, and the verbs through which everything becomes durable. */
#ifndef SIMURGH_POOL_H
#define SIMURGH_POOL_H

#include <libpmem2.h>
#include <stdbool.h>

#include "faults.h"
#include "format.h"
#include "simurghfs.h"

/* Goes before a step of the protocol. Names that start with Data_, Blocks_, Slab_, Inode_ or Pin_
 * are of parts that tla/ leaves out, Lock_Timeout is a waiter about to ask whether the holder
 * is dead, Lock_Wait one about to sleep, and Lock_Wake a holder about to wake
 * sleepers. All others are actions of tla/Hardened.tla.
 * A Lock that loses a race comes again; a claim and a search are reported once their outcome is
 * known. */
#ifdef SIMURGH_STEPS
#define STEP(action, subject) (simurgh_step_hook ? simurgh_step_hook(#action, (subject)) : (void)0)
#define STEP_EITHER(condition, action, other, subject)                                             \
    ((condition) ? STEP(action, subject) : STEP(other, subject))
/* The layer that tla/ models, which the conformance check calls directly. */
#define MODELLED __attribute__((visibility("default")))
#else
#define MODELLED
#define STEP(action, subject) ((void)0)
#define STEP_EITHER(condition, action, other, subject) ((void)0)
#endif

/* Plain moves on x86-64, which the compiler may neither split nor reorder. A process can die
 * between any two instructions, so the order of stores matters even under a lock. */
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value)                                                                        \
    (__atomic_store_n(&(place), (value), __ATOMIC_RELEASE), __atomic_signal_fence(__ATOMIC_SEQ_CST))
/* Locked instructions: no later load passes them. */
#define PUBLISH(place, value) ((void)__atomic_exchange_n(&(place), (value), __ATOMIC_SEQ_CST))
#define ADD(place, amount) __atomic_add_fetch(&(place), (amount), __ATOMIC_SEQ_CST)
#define SWAP_IF(place, expected, value) __sync_bool_compare_and_swap(&(place), (expected), (value))

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

struct pool {
    char *base;
    uint64_t file_bytes;
    uint64_t blocks;
    uint64_t root;
    size_t alignment;
    bool by_page; /* on an ordinary file, where each flush is an msync */
    struct pmem2_map *map;
    pmem2_flush_fn flush;
    pmem2_drain_fn drain;
    pmem2_memcpy_fn copy;
    pmem2_memset_fn fill;
};

/* Starts writing back the lines of a range (P5). */
static inline void pm_flush(const struct pool *pool, const void *start, size_t size)
{
    STEP(Flush, (const char *)start - pool->base);
    pool->flush(start, size);
}

/* Makes this thread's flushes, copies and zeroings durable (P6, P7). */
static inline void pm_fence(const struct pool *pool)
{
    STEP(Fence, 0);
    pool->drain();
}

static inline void pm_persist(const struct pool *pool, const void *start, size_t size)
{
    pm_flush(pool, start, size);
    pm_fence(pool);
}

static inline void pm_set_word(const struct pool *pool, uint64_t offset, uint64_t value)
{
    uint64_t *word = (uint64_t *)(pool->base + offset);
    if (FAULT(without_redo) && LOAD(*word) == value)
        return;
    STORE(*word, value);
    pm_flush(pool, word, sizeof value);
}

/* In the test build, each use of these can be dropped. */
#ifdef SIMURGH_STEPS
#define pm_set_word(pool, offset, value)                                                           \
    (DROPPED("flush") ? STORE(*(uint64_t *)((pool)->base + (offset)), value)                       \
                      : pm_set_word(pool, offset, value))
#define pm_flush(pool, start, size) (DROPPED("flush") ? (void)0 : pm_flush(pool, start, size))
#define pm_fence(pool) (DROPPED("fence") ? (void)0 : pm_fence(pool))
#define pm_persist(pool, start, size) (pm_flush(pool, start, size), pm_fence(pool))
#endif

/* Non-temporal stores, with unaligned ends flushed. Durable at the next fence. */
static inline void pm_copy(const struct pool *pool, void *to, const void *from, size_t size)
{
    STEP(Data_Copy, (char *)to - pool->base);
    if (FAULT(copy_leaves_ends))
        faulty_copy(pool, to, from, size);
    else
        pool->copy(to, from, size, PMEM2_F_MEM_NONTEMPORAL | PMEM2_F_MEM_NODRAIN);
}

static inline void pm_zero(const struct pool *pool, void *start, size_t size)
{
    STEP(Data_Zero, (char *)start - pool->base);
    pool->fill(start, 0, size, PMEM2_F_MEM_NONTEMPORAL | PMEM2_F_MEM_NODRAIN);
}

/* The kernel's locks on the pool file are how processes find each other. They belong to one file
 * and one boot, and last as long as a descriptor or a mapping made from it. These are bytes. */
#define GATE_BYTE 0L            /* held while mounting, making or checking a volume */
#define PROCESS_BYTES 1L        /* plus a process's slot: held as long as it lives */
#define MAPPED_BYTES (1L << 20) /* plus an inode's number: held by each mapping of it */
#define OWNER_BYTES (1L << 31)  /* plus an owner of advisory locks: held while it lives */
#define USER_BYTES (1L << 32)   /* plus the id of the shared DRAM: held by all who use it */

int pool_lock(int fd, int command, short type, off_t byte);

/* Opens the pool and waits at its gate. Sets the id of its shared DRAM, or -1 if nobody uses it. */
int pool_enter(const char *path, int flags, int *shared_id, struct simurgh_cause *cause);
void pool_leave(int fd);

bool is_tmpfs_file(int fd);
int pool_map(struct pool *pool, int fd, bool writable, struct simurgh_cause *cause);
void pool_unmap(struct pool *pool);

/* Refuses all but a whole pool of this format, and sets `blocks` and `root`. */
int pool_identify(struct pool *pool, struct simurgh_cause *cause);
uint64_t superblock_checksum(const struct superblock *super);

/* Words the cause and returns -code. */
__attribute__((format(printf, 3, 4))) int refuse(struct simurgh_cause *cause, int code,
                                                 const char *format, ...);
/* The same for a failed system call: "cannot ACTION: " and errno's text. */
int refuse_errno(struct simurgh_cause *cause, const char *action);

#endif
