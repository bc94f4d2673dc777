/* Locks whose word names the holder, and the one place where the library waits. */
#include <immintrin.h>
#include <sched.h>
#include <sys/syscall.h>

#include "volume.h"

#define SPIN_ROUNDS 256
#define YIELD_ROUNDS 16
#define MAX_NAP_NS 1000000UL

/* One round of waiting for an actor, or for nobody in particular if `holder` is 0. The timeout
 * takes nothing from anyone: it only decides when to ask whether the holder is dead. */
void wait_for(struct simurgh *v, struct waiting *waiting, uint32_t holder)
{
    if (waiting->rounds++ < SPIN_ROUNDS) {
        _mm_pause();
        return;
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t time_ns = now.tv_sec * 1000000000UL + now.tv_nsec;
    if (!waiting->since_ns)
        waiting->since_ns = time_ns;
    uint64_t waited_ns = time_ns - waiting->since_ns;
    if (holder && waited_ns >= v->options.lock_timeout_ns) {
        STEP(Lock_Timeout, holder);
        actor_help_if_dead(v, holder);
    }
    STEP(Lock_Wait, holder);
    if (waiting->rounds < SPIN_ROUNDS + YIELD_ROUNDS) {
        sched_yield();
        return;
    }
    /* Not the C library's nanosleep, at which a thread can be cancelled. */
    struct timespec nap = {0, (long)MIN(waited_ns / 4, MAX_NAP_NS)};
    syscall(SYS_nanosleep, &nap, NULL);
}

uint64_t lock_await(struct simurgh *v, const uint64_t *lock)
{
    struct waiting waiting = {0};
    for (;;) {
        uint64_t word = LOAD(*lock);
        if (!(word & LOCK_HOLDER))
            return word;
        if (FAULT(stale_lock_stamp))
            faulty_rob_unstamped(lock, word);
        wait_for(v, &waiting, word & LOCK_HOLDER);
    }
}

bool lock_try(const struct actor *self, uint64_t *lock)
{
    uint64_t word = LOAD(*lock);
    return !(word & LOCK_HOLDER) && SWAP_IF(*lock, word, word + LOCK_VERSION_ONE + self->id);
}

void lock_take(struct simurgh *v, struct actor *self, uint64_t key)
{
    self->held[self->held_count] = key;
    STORE(self->held_count, self->held_count + 1);
    do {
        lock_watch(v, lock_at(v, key));
        STEP(Lock, key);
    } while (!lock_try(self, lock_at(v, key)));
    if (FAULT(stale_lock_stamp))
        faulty_stamp_lock(self, lock_at(v, key));
}

void lock_release_all(struct simurgh *v, struct actor *self)
{
    for (uint32_t i = 0; i < self->held_count; i++) {
        uint64_t *lock = lock_at(v, self->held[i]);
        uint64_t word = LOAD(*lock);
        if ((word & LOCK_HOLDER) == self->id) {
            STEP(Unlock, self->held[i]);
            STORE(*lock, word & ~LOCK_HOLDER);
        }
    }
    STORE(self->held_count, 0);
}

/* A reader shows itself in its own record. So readers of one file store to no common line, and a
 * dead one can be told from a slow one. */
void lock_share(struct simurgh *v, struct actor *self, uint64_t inode)
{
    struct shadow *shadow = shadow_of(v, inode);
    for (;;) {
        uint64_t word = lock_watch(v, &shadow->lock);
        if (!LOAD(shadow->read))
            STORE(shadow->read, 1);
        PUBLISH(self->reading, inode);
        STEP(Data_Share, inode);
        if (lock_unchanged(&shadow->lock, word))
            return;
        lock_unshare(self);
    }
}

void lock_unshare(struct actor *self)
{
    STORE(self->reading, 0);
}

/* For the holder of the file's lock, which keeps new readers out. */
void lock_drain_readers(struct simurgh *v, uint64_t inode)
{
    struct shadow *shadow = shadow_of(v, inode);
    if (!LOAD(shadow->read))
        return;
    for (uint32_t i = 0; i < LOAD(v->shared->actor_count); i++) {
        struct waiting waiting = {0};
        while (LOAD(v->shared->actors[i].reading) == inode)
            wait_for(v, &waiting, i + 1);
    }
    STORE(shadow->read, 0);
}
