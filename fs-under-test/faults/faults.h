/* What the code that seed.py inserts into the test build refers to. */
#ifndef SIMURGH_FAULTS_H
#define SIMURGH_FAULTS_H

#include <stdbool.h>
#include <stdint.h>

struct fault {
    const char *name;  /* NULL after the last */
    const char *place; /* of the flush or fence that it drops, or "" */
};

extern const struct fault fault_table[];
/* A switch for each. It is read by a plain load: a locked instruction would itself be a fence. */
extern bool seeded_faults[];

#define pm_flush_unless(fault, ...) (seeded_faults[fault] ? (void)0 : pm_flush(__VA_ARGS__))
#define pm_fence_unless(fault, pool) (seeded_faults[fault] ? (void)0 : pm_fence(pool))
#define pm_persist_unless(fault, pool, start, size)                                                \
    (pm_flush_unless(fault, pool, start, size), pm_fence_unless((fault) + 1, pool))
#define pm_set_word_unless(fault, pool, offset, value)                                             \
    (seeded_faults[fault] ? STORE(*(uint64_t *)((pool)->base + (offset)), value)                   \
                          : pm_set_word(pool, offset, value))

/* faulty_steps.c */

struct simurgh;
struct actor;
struct job;
struct pool;

void faulty_set_word(const struct pool *pool, uint64_t offset, uint64_t value);
void faulty_copy(const struct pool *pool, char *to, const char *from, uint64_t size);
void faulty_flush_row(const struct pool *pool, uint64_t block, uint64_t slot);
void faulty_stamp_lock(const struct actor *self, uint64_t *lock);
void faulty_steal_unstamped(const uint64_t *lock, uint64_t word);
void faulty_remember_links(const struct simurgh *v, const struct job *job);
void faulty_restore_links(struct simurgh *v, const struct job *job);
void faulty_free_empty_blocks(struct simurgh *v, struct actor *self);

#endif
