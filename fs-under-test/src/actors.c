/* Who is in a call, and how the call of a dead thread is finished by another.
 *
 * Trying an actor's robust mutex is both the death test and the claim of tla/Hardened.tla. It gives
 * EOWNERDEAD to exactly one thread, only after the kernel has seen the holder exit, and to the next
 * one if that helper dies too. A holder that is slow or stopped gives EBUSY for ever.
 */
#include <linux/futex.h>
#include <sys/syscall.h>

#include "actors.h"
#include "blocks.h"
#include "data.h"
#include "locks.h"
#include "processes.h"
#include "protection.h"
#include "protocol.h"
#include "slabs.h"
#include "waiting.h"

#define NAP_NS 50000
#define FAST_THREAD_LOCAL static _Thread_local __attribute__((tls_model("initial-exec")))

FAST_THREAD_LOCAL uint32_t favourite;
FAST_THREAD_LOCAL bool in_call;
FAST_THREAD_LOCAL uint64_t own_work_bytes;

/* Records are set up on first use, so that a mount touches few pages. Several threads may do it at
 * once or late, so pthread_mutex_init would not do: this copies the only word that it sets. */
static void enlist(struct shared *shared, uint32_t index)
{
    pthread_mutex_t model;
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&model, &attributes);
    STORE(shared->actors[index].alive.__data.__kind, model.__data.__kind);
    STORE(shared->actors[index].id, index + 1);
    raise_mark(&shared->actor_count, index + 1);
    pthread_mutex_destroy(&model);
    pthread_mutexattr_destroy(&attributes);
}

/* Retract comes before any lock or object is released, so that Commit is never repeated on
 * something that another actor has taken since. */
void actor_clean_up(struct simurgh *v, struct actor *self)
{
    if (self->announced) {
        STEP(Retract, self->id);
        STORE(self->announced, 0);
    }
    lock_release_all(v, self);
    objects_free_owned(v, self);
}

/* Waits for no lock but a segment's, whose holder waits for nothing. */
static void help(struct simurgh *v, struct actor *dead)
{
    pthread_mutex_consistent(&dead->alive);
    lock_unshare(dead);
    blocks_repair(v, dead);
    data_repair(v, dead);
    if (dead->announced)
        commit(v, dead, true);
    else
        STEP(Retract, dead->id);
    if (FAULT(without_owner))
        memset(dead->job.objects, 0, sizeof dead->job.objects);
    actor_clean_up(v, dead);
    ring_early(dead);
    STEP(Help_Done, dead->id);
}

static int try_to_hold(const struct simurgh *v, struct actor *actor)
{
    int result = pthread_mutex_trylock(&actor->alive);
    if (v->key_bits && (result == 0 || result == EOWNERDEAD))
        keys_sign(v, actor);
    return result;
}

static void let_go(struct actor *actor)
{
    if (LOAD(actor->signature))
        STORE(actor->signature, 0);
    pthread_mutex_unlock(&actor->alive);
}

static bool claim(struct simurgh *v, struct actor *actor)
{
    int result = try_to_hold(v, actor);
    if (result == EOWNERDEAD) {
        STEP(Reap_Claim, actor->id);
        help(v, actor);
    }
    return result == 0 || result == EOWNERDEAD;
}

void actor_help_if_dead(struct simurgh *v, uint32_t id)
{
    struct actor *actor = &v->shared->actors[id - 1];
    if (FAULT(without_claim) && LOAD(actor->alive.__data.__lock) & FUTEX_OWNER_DIED) {
        STEP(Timeout_Claim, id);
        help(v, actor);
        return;
    }
    /* Trying the mutex of a live holder would only take its line away. */
    if (!(LOAD(actor->alive.__data.__lock) & FUTEX_OWNER_DIED) && !FAULT(without_death_test))
        return;
    int result = try_to_hold(v, actor);
    if (result == EOWNERDEAD || (FAULT(without_death_test) && result == EBUSY)) {
        STEP(Timeout_Claim, id);
        help(v, actor);
    }
    if (result == 0 || result == EOWNERDEAD)
        let_go(actor);
}

uint64_t actor_own_work(void)
{
    return in_call ? own_work_bytes : 0;
}

struct actor *actor_begin_work(struct simurgh *v, uint64_t bytes)
{
    if (in_call)
        return NULL;
    in_call = true;
    own_work_bytes = MAX(bytes, BLOCK_BYTES);
    uint32_t first = favourite < LOAD(v->shared->actor_count) ? favourite : 0;
    for (uint32_t i = first, tried = 0;; i = tried++ % MAX_ACTORS) {
        if (i >= LOAD(v->shared->actor_count))
            enlist(v->shared, i);
        struct actor *self = &v->shared->actors[i];
        if (claim(v, self)) {
            favourite = i;
            if (self->work_bytes != own_work_bytes)
                STORE(self->work_bytes, own_work_bytes);
            return self;
        }
        if (tried && tried % MAX_ACTORS == 0)
            syscall(SYS_nanosleep, &(struct timespec){0, NAP_NS}, NULL);
    }
}

/* Unlocking a robust mutex takes a locked instruction: the barrier that a ring needs. */
void actor_end(struct actor *self)
{
    let_go(self);
    ring(self);
    in_call = false;
}

void reap(struct simurgh *v)
{
    for (uint32_t i = 0; i < LOAD(v->shared->actor_count); i++) {
        struct actor *actor = &v->shared->actors[i];
        if (claim(v, actor))
            let_go(actor);
    }
    processes_reap(v);
}
