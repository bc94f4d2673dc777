/* Starting and ending calls, and finishing the call of a thread that has died (C13).
 *
 * An actor's `holder` word names the thread that works in its name. Replacing a dead holder by
 * compare-and-swap is the claim of Hardened.tla: exactly one helper succeeds, and the next one
 * can if that helper dies too. A holder that is slow or stopped is never replaced (C14).
 */
#include <sys/syscall.h>

#include "actors.h"
#include "blocks.h"
#include "data.h"
#include "holders.h"
#include "locks.h"
#include "processes.h"
#include "protocol.h"
#include "slabs.h"
#include "waiting.h"

#define RETRY_NS 50000
/* The other thread slots stay free for helpers, since every call may be waiting for one. */
#define CALLS_PER_PROCESS (THREAD_SLOTS / 2)
#define FAST_THREAD_LOCAL static _Thread_local __attribute__((tls_model("initial-exec")))

FAST_THREAD_LOCAL uint32_t last_actor;
FAST_THREAD_LOCAL struct simurgh *in_call; /* the volume of this thread's call, or NULL */
FAST_THREAD_LOCAL uint64_t own_work_bytes;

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

/* Finishes or undoes a dead actor's call. It cannot deadlock: the only locks that it waits for are
 * those of segments, whose holders wait for nothing. */
static void help(struct simurgh *v, struct actor *dead)
{
    lock_unshare(dead);
    blocks_repair(v, dead);
    data_repair(v, dead);
    if (dead->announced)
        commit(v, dead, true);
    else
        STEP(Retract, dead->id);
    actor_clean_up(v, dead);
    wake_waiters_now(dead);
    STEP(Help_Done, dead->id);
}

/* Reads the word once, so that it replaces the very holder that it found dead. */
static bool claim_if_dead(struct simurgh *v, struct actor *actor, uint64_t helper)
{
    uint64_t holder = LOAD(actor->holder);
    return holder && holder_is_dead(v, holder) && SWAP_IF(actor->holder, holder, helper);
}

static bool has_dead_holder(const struct simurgh *v, const struct actor *actor)
{
    uint64_t holder = LOAD(actor->holder);
    return holder && holder_is_dead(v, holder);
}

static void help_if_dead(struct simurgh *v, struct actor *actor, bool after_timeout)
{
    uint64_t helper = has_dead_holder(v, actor) ? holder_begin(v, THREAD_SLOTS) : 0;
    if (!helper)
        return;
    if (claim_if_dead(v, actor, helper)) {
        STEP_EITHER(after_timeout, Timeout_Claim, Reap_Claim, actor->id);
        help(v, actor);
        STORE(actor->holder, 0);
    }
    holder_end(v, helper);
}

void actor_help_if_dead(struct simurgh *v, uint32_t id)
{
    help_if_dead(v, &v->shared->actors[id - 1], true);
}

uint64_t actor_own_work(void)
{
    return in_call ? own_work_bytes : 0;
}

static void sleep_briefly(void)
{
    syscall(SYS_nanosleep, &(struct timespec){0, RETRY_NS}, NULL);
}

/* Takes an actor that is free, or one whose holder is dead after finishing that call. */
static inline bool try_actor(struct simurgh *v, uint32_t index, uint64_t holder)
{
    struct actor *actor = &v->shared->actors[index];
    if (index >= LOAD(v->shared->actor_count)) {
        STORE(actor->id, index + 1);
        raise_mark(&v->shared->actor_count, index + 1);
    }
    if (SWAP_IF(actor->holder, 0, holder))
        return true;
    if (!claim_if_dead(v, actor, holder))
        return false;
    STEP(Reap_Claim, actor->id);
    help(v, actor);
    return true;
}

struct actor *actor_begin_work(struct simurgh *v, uint64_t bytes)
{
    if (in_call || v->thread_process < 0)
        return NULL;
    in_call = v;
    own_work_bytes = MAX(bytes, BLOCK_BYTES);
    uint64_t holder;
    while (!(holder = holder_begin(v, CALLS_PER_PROCESS)))
        sleep_briefly();
    uint32_t index = last_actor < LOAD(v->shared->actor_count) ? last_actor : 0;
    for (uint32_t tried = 0; !try_actor(v, index, holder); index = tried++ % MAX_ACTORS)
        if (tried && tried % MAX_ACTORS == 0)
            sleep_briefly();
    last_actor = index;
    struct actor *self = &v->shared->actors[index];
    /* Whoever had this actor before, dead or alive, left nothing unfinished. */
    INVARIANT(C13, !self->announced && !self->held_count && !self->loose.count);
    INVARIANT(C13, !self->editing && !self->reading);
    if (self->work_bytes != own_work_bytes)
        STORE(self->work_bytes, own_work_bytes);
    return self;
}

/* holder_end is the barrier that must come between unlocking and waking the waiters. */
void actor_end(struct actor *self)
{
    uint64_t holder = self->holder;
    INVARIANT(C14, holder && holder_process(holder) == in_call->thread_process);
    STORE(self->holder, 0);
    holder_end(in_call, holder);
    wake_waiters(self);
    in_call = NULL;
}

int simurgh_is_in_call(struct simurgh *v)
{
    ENTRY(v);
    return in_call || holder_is_this_thread(v);
}

void simurgh_abandon_call(struct simurgh *v)
{
    ENTRY(v);
    holders_mark_own_dead(v);
    in_call = NULL;
}

void reap(struct simurgh *v)
{
    for (uint32_t i = 0; i < LOAD(v->shared->actor_count); i++)
        help_if_dead(v, &v->shared->actors[i], false);
    processes_reap(v);
}
