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
    X(empty_block_freed)

#define FAULT_ENUMERATOR(name) FAULT_##name,
enum fault { NO_FAULT, FAULTS(FAULT_ENUMERATOR) };

#ifdef SIMURGH_STEPS
extern enum fault seeded_fault;
#define FAULT(name) (seeded_fault == FAULT_##name)
#else
#define FAULT(name) false
#endif

/* faulty_steps.c: what a fault does in place of the right thing, where that takes several lines. */

struct simurgh;
struct actor;
struct job;

void faulty_stamp_lock(const struct actor *self, uint64_t *lock);
void faulty_rob_unstamped(const uint64_t *lock, uint64_t word);
void faulty_remember_links(const struct simurgh *v, const struct job *job);
void faulty_restore_links(struct simurgh *v, const struct job *job);
void faulty_free_empty_blocks(struct simurgh *v, struct actor *self);

#endif
