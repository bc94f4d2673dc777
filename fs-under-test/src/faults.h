/* Seeded faults, which docs/faults.md describes. In the release build FAULT() is the constant
 * false, so whatever stands behind it is not compiled in. */
#ifndef SIMURGH_FAULTS_H
#define SIMURGH_FAULTS_H

#include <stdbool.h>
#include <stdint.h>

/* Users spell these with hyphens. */
#define FAULTS(X)                                                                                  \
    X(stale_lock_stamp)                                                                            \
    X(without_death_test)                                                                          \
    X(without_claim)                                                                               \
    X(without_slot_first)                                                                          \
    X(link_dropped_twice)                                                                          \
    X(without_inode_lock)                                                                          \
    X(without_owner)                                                                               \
    X(without_validate)                                                                            \
    X(without_log_lock)                                                                            \
    X(without_lock_order)                                                                          \
    X(without_tree_lock)                                                                           \
    X(without_redo)                                                                                \
    X(without_recovery_flush)                                                                      \
    X(without_slot_mark)                                                                           \
    X(without_target_lock)                                                                         \
    X(without_victim_rows)                                                                         \
    X(without_row_links)                                                                           \
    X(empty_block_freed)                                                                           \
    X(rename_clears_first)                                                                         \
    X(rename_sets_first)                                                                           \
    X(rename_unlinks_target)                                                                       \
    X(rename_frees_linked)                                                                         \
    X(recovery_ignores_log)                                                                        \
    X(recovery_keeps_parent)                                                                       \
    X(recovery_clears_first)                                                                       \
    X(recovery_trusts_links)                                                                       \
    X(recovery_keeps_tail)                                                                         \
    X(recovery_keeps_orphans)                                                                      \
    X(recovery_keeps_slabs)                                                                        \
    X(recovery_forgets_nodes)                                                                      \
    X(copy_leaves_ends)                                                                            \
    X(attributes_not_durable)                                                                      \
    X(long_name_in_part)                                                                           \
    X(hash_block_in_part)                                                                          \
    X(node_linked_early)                                                                           \
    X(size_before_data)                                                                            \
    X(truncate_frees_first)                                                                        \
    X(truncate_shows_tail)                                                                         \
    X(fallocate_shows_stale)                                                                       \
    X(append_at_stale_end)                                                                         \
    X(unlink_leaks_blocks)                                                                         \
    X(blocks_freed_twice)                                                                          \
    X(lost_wake_up)                                                                                \
    X(wake_up_omitted)

#define FAULT_ENUMERATOR(name) FAULT_##name,
enum fault { FAULTS(FAULT_ENUMERATOR) NAMED_FAULTS };
_Static_assert(NAMED_FAULTS <= 64, "each has a bit of one word");

#ifdef SIMURGH_STEPS
extern uint64_t seeded_faults;
#define FAULT(name) ((bool)(seeded_faults >> FAULT_##name & 1))

/* A flush or a fence in the source. The linker gathers them all, so none can be overlooked. */
struct site {
    const char *verb, *function, *file;
    long line;
};

/* The test is a plain comparison: a locked instruction would itself be a fence. */
extern const struct site *dropped_site;
#define DROPPED(verb)                                                                              \
    __extension__({                                                                                \
        static const struct site site __attribute__((section("simurgh_sites"), used)) = {          \
            verb, __func__, __FILE__, __LINE__};                                                   \
        dropped_site == &site;                                                                     \
    })
#else
#define FAULT(name) false
#endif

/* faulty_steps.c: what a fault does in place of the right thing, where that takes several lines. */

struct simurgh;
struct actor;
struct job;
struct pool;

void faulty_set_word(const struct pool *pool, uint64_t offset, uint64_t value);
void faulty_copy(const struct pool *pool, char *to, const char *from, uint64_t size);
void faulty_flush_row(const struct pool *pool, uint64_t block, uint64_t slot);
void faulty_stamp_lock(const struct actor *self, uint64_t *lock);
void faulty_rob_unstamped(const uint64_t *lock, uint64_t word);
void faulty_remember_links(const struct simurgh *v, const struct job *job);
void faulty_restore_links(struct simurgh *v, const struct job *job);
void faulty_free_empty_blocks(struct simurgh *v, struct actor *self);

#endif
