/* What only the test build has: a hook at each step of the protocol, and invariants. */
#ifndef SIMURGH_STEPS_H
#define SIMURGH_STEPS_H

#include <stdbool.h>

#include "simurghfs.h"

/* STEP goes before a step, and names its action in Hardened.tla. A Lock that loses a race is
 * reported again. A claim and a search are reported once their outcome is known. These names are
 * not actions of that model:
 *   Data_, Blocks_, Slab_, Inode_, Pin_   parts that the model leaves out
 *   Lock_Timeout                          a waiter is about to test whether the holder is dead
 *   Lock_Wait                             a waiter is about to sleep
 *   Lock_Wake                             a holder is about to wake its waiters
 *
 * INVARIANT states a condition on which that rule of spec/fs-contract.md rests.
 *
 * MODELLED exports a function for the conformance check, which calls it directly. */
#ifdef SIMURGH_STEPS
#define STEP(action, subject) (simurgh_step_hook ? simurgh_step_hook(#action, (subject)) : (void)0)
#define STEP_EITHER(condition, action, other, subject)                                             \
    ((condition) ? STEP(action, subject) : STEP(other, subject))
#define INVARIANT(rule, condition)                                                                 \
    (!checks_invariants || (condition) ? (void)0                                                   \
                                       : invariant_failed(#rule, #condition, __FILE__, __LINE__))
#define MODELLED __attribute__((visibility("default")))

extern bool checks_invariants;
_Noreturn void invariant_failed(const char *rule, const char *condition, const char *file,
                                int line);
#else
#define STEP(action, subject) ((void)0)
#define STEP_EITHER(condition, action, other, subject) ((void)(condition))
#define INVARIANT(rule, condition) ((void)0)
#define MODELLED
#endif

#endif
