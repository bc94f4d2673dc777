/* Locks whose word names the actor that holds them, so that a waiter knows whom to help. */
#include "locks.h"
#include "waiting.h"

uint64_t lock_wait_until_free(struct simurgh *v, const uint64_t *lock)
{
    struct waiting waiting = {0};
    for (;;) {
        uint64_t word = LOAD(*lock);
        if (!(word & LOCK_HOLDER)) {
            wait_end(v, &waiting);
            return word;
        }
        wait_for(v, &waiting, word & LOCK_HOLDER, lock, word);
    }
}

bool lock_try(const struct actor *self, uint64_t *lock)
{
    uint64_t word = LOAD(*lock);
    return !(word & LOCK_HOLDER) && SWAP_IF(*lock, word, word + LOCK_VERSION_ONE + self->id);
}

void lock_take(struct simurgh *v, struct actor *self, uint64_t key)
{
    INVARIANT(C10, self->held_count == 0 || self->held[self->held_count - 1] < key);
    self->held[self->held_count] = key;
    STORE(self->held_count, self->held_count + 1);
    do {
        lock_read_free(v, lock_at(v, key));
        STEP(Lock, key);
    } while (!lock_try(self, lock_at(v, key)));
}

bool lock_holds_all(const struct simurgh *v, const struct actor *self)
{
    for (uint32_t i = 0; i < self->held_count; i++)
        if ((LOAD(*lock_at(v, self->held[i])) & LOCK_HOLDER) != self->id)
            return false;
    return true;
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

/* Takes a reader's lock by noting the inode in the reader's own actor. So readers of one file store
 * to no common cache line, and a writer can test each of them for death. */
void lock_share(struct simurgh *v, struct actor *self, uint64_t inode)
{
    struct shadow *shadow = shadow_of(v, inode);
    for (;;) {
        uint64_t word = lock_read_free(v, &shadow->lock);
        if (!LOAD(shadow->read))
            STORE(shadow->read, 1);
        PUBLISH(self->reading, inode);
        STEP(Data_Share, inode);
        if (lock_unchanged(&shadow->lock, word))
            return;
        lock_unshare(self);
        wake_waiters_now(self);
    }
}

void lock_unshare(struct actor *self)
{
    STORE(self->reading, 0);
}

/* Waits for the readers to finish. The caller holds the file's lock, which keeps new ones out. */
void lock_drain_readers(struct simurgh *v, uint64_t inode)
{
    struct shadow *shadow = shadow_of(v, inode);
    if (!LOAD(shadow->read))
        return;
    for (uint32_t i = 0; i < LOAD(v->shared->actor_count); i++) {
        struct waiting waiting = {0};
        const uint64_t *reading = &v->shared->actors[i].reading;
        while (LOAD(*reading) == inode)
            wait_for(v, &waiting, i + 1, reading, inode);
        wait_end(v, &waiting);
    }
    STORE(shadow->read, 0);
}
