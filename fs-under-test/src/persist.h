/* The only functions through which anything becomes durable. P5 and the like are rules of
 * spec/persistency.md. */
#ifndef SIMURGH_PERSIST_H
#define SIMURGH_PERSIST_H

#include "atomics.h"
#include "pool.h"
#include "steps.h"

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
    STORE(*word, value);
    pm_flush(pool, word, sizeof value);
}

/* Non-temporal stores, with unaligned ends flushed. Durable at the next fence. */
static inline void pm_copy(const struct pool *pool, void *to, const void *from, size_t size)
{
    STEP(Data_Copy, (char *)to - pool->base);
    pool->copy(to, from, size, PMEM2_F_MEM_NONTEMPORAL | PMEM2_F_MEM_NODRAIN);
}

static inline void pm_zero(const struct pool *pool, void *start, size_t size)
{
    STEP(Data_Zero, (char *)start - pool->base);
    pool->fill(start, 0, size, PMEM2_F_MEM_NONTEMPORAL | PMEM2_F_MEM_NODRAIN);
}

#endif
