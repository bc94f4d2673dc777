/* Access to memory that other threads and processes use too. */
#ifndef SIMURGH_ATOMICS_H
#define SIMURGH_ATOMICS_H

/* Plain moves on x86-64, which the compiler may neither split nor reorder. A process can die
 * between any two instructions, so the order of stores matters even under a lock. */
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value)                                                                        \
    (__atomic_store_n(&(place), (value), __ATOMIC_RELEASE), __atomic_signal_fence(__ATOMIC_SEQ_CST))
/* Locked instructions: no later load passes them. */
#define PUBLISH(place, value) ((void)__atomic_exchange_n(&(place), (value), __ATOMIC_SEQ_CST))
#define ADD(place, amount) __atomic_add_fetch(&(place), (amount), __ATOMIC_SEQ_CST)
#define SWAP_IF(place, expected, value) __sync_bool_compare_and_swap(&(place), (expected), (value))

#endif
