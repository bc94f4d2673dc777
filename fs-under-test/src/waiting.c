/* The only place where the library waits for a lock. The choice between spinning and sleeping is
 * SmartCon's (Gim et al.), and tla/waiting/ models the sleeping.
 *
 * A waiter spins for a bounded time, or sleeps on the holder's wake word: a futex whose low bit
 * requests a wake-up, below a count of wake-ups. The holder reads that bit after the locked
 * instruction that ends its call, so unlocking stays a plain store. It wakes all sleepers, so none
 * depends on another. A sleep has a timeout only because the holder may die before it wakes them.
 */
#include <immintrin.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "actors.h"
#include "monitors.h"
#include "processes.h"
#include "waiting.h"

#define WAKE_REQUESTED 1U
#define MAX_PAUSES 256
#define GRACE_NS 3000UL
#define SPIN_POLICY_NS 1000000000UL
#define MAX_SLEEP_NS 10000000UL

/* Chooses between spinning and sleeping. The tests are in the order of their cost. */
static enum simurgh_decision choose_waiting(struct simurgh *v, const struct actor *holder,
                                            uint64_t now)
{
    if (v->options.wait != SIMURGH_ADAPTIVE)
        return v->options.wait == SIMURGH_SPIN ? SIMURGH_SPUN_BY_POLICY : SIMURGH_SLEPT_BY_POLICY;
    uint64_t threshold = device_threshold(v, now);
    enum simurgh_device device = device_class(threshold);
    if (device != SIMURGH_FAST)
        return device == SIMURGH_VERY_FAST ? SIMURGH_SPUN_FOR_DEVICE : SIMURGH_SLEPT_FOR_DEVICE;
    if (LOAD(holder->work_bytes) + LOAD(holder->queued_bytes) > threshold)
        return SIMURGH_SLEPT_FOR_SIZE;
    return system_is_busy(v, now) ? SIMURGH_SLEPT_FOR_CPU : SIMURGH_SPUN_FOR_CPU;
}

static void begin_waiting(struct simurgh *v, struct waiting *waiting, uint32_t holder, uint64_t now)
{
    enum simurgh_decision decision = choose_waiting(v, &v->shared->actors[holder - 1], now);
    ADD(v->shared->monitors.decisions[decision], 1);
    waiting->decided_ns = now;
    waiting->sleep_ns = MIN(v->options.lock_timeout_ns, MAX_SLEEP_NS);
    if (decision == SIMURGH_SPUN_BY_POLICY)
        waiting->spin_ns = SPIN_POLICY_NS;
    else if (decision == SIMURGH_SPUN_FOR_DEVICE || decision == SIMURGH_SPUN_FOR_CPU)
        waiting->spin_ns = device_switch_ns(v);
}

/* Each read of the lock takes its cache line from the holder, so the pauses grow longer. */
static void spin(struct waiting *waiting)
{
    waiting->pauses = MIN(2 * waiting->pauses + 1, MAX_PAUSES);
    for (uint32_t i = 0; i < waiting->pauses; i++)
        _mm_pause();
}

/* Uses a raw system call, so that the thread cannot be cancelled while it sleeps. */
static void sleep_on(struct simurgh *v, struct waiting *waiting, struct actor *holder,
                     const uint64_t *word, uint64_t seen)
{
    struct monitors *monitors = &v->shared->monitors;
    uint32_t requested = __atomic_or_fetch(&holder->wake_word, WAKE_REQUESTED, __ATOMIC_SEQ_CST);
    if (LOAD(*word) != seen)
        return;
    if (!waiting->queued)
        ADD(holder->queued_bytes, actor_own_work());
    waiting->queued = true;
    ADD(monitors->sleeps, 1);
    struct timespec limit = {0, (long)waiting->sleep_ns};
    if (syscall(SYS_futex, &holder->wake_word, FUTEX_WAIT, requested, &limit, NULL, 0) == 0) {
        device_note_switch(v, monotonic_ns() - LOAD(holder->woken_ns));
    } else if (errno == ETIMEDOUT) {
        ADD(monitors->timeouts, 1);
        process_check_holder(v, LOAD(holder->holder));
        waiting->sleep_ns = MIN(2 * waiting->sleep_ns, MAX_SLEEP_NS);
        return;
    }
    waiting->queued = false;
}

/* The lock timeout only decides when to test whether the holder is dead. A live holder keeps its
 * locks (C14). */
void wait_for(struct simurgh *v, struct waiting *waiting, uint32_t holder, const uint64_t *word,
              uint64_t seen)
{
    uint64_t now = monotonic_ns();
    if (!waiting->since_ns)
        waiting->since_ns = now;
    uint64_t waited_ns = now - waiting->since_ns;
    /* A short call ends before the kernel could put its waiter to sleep, and the holder would still
     * pay for the wake-up. */
    if (v->options.wait == SIMURGH_ADAPTIVE && waited_ns < GRACE_NS) {
        spin(waiting);
        return;
    }
    if (!waiting->decided_ns)
        begin_waiting(v, waiting, holder, now);
    if (waited_ns >= v->options.lock_timeout_ns) {
        STEP(Lock_Timeout, holder);
        actor_help_if_dead(v, holder);
    }
    if (now - waiting->decided_ns < waiting->spin_ns) {
        spin(waiting);
        return;
    }
    if (waiting->spin_ns) {
        ADD(v->shared->monitors.spun_out, 1);
        wait_end(v, waiting);
    }
    STEP(Lock_Wait, holder);
    sleep_on(v, waiting, &v->shared->actors[holder - 1], word, seen);
}

void wait_end(struct simurgh *v, struct waiting *waiting)
{
    if (waiting->spin_ns)
        ADD(v->shared->monitors.spun_ns,
            MIN(monotonic_ns() - waiting->decided_ns, waiting->spin_ns));
    waiting->spin_ns = 0;
}

void wake_waiters(struct actor *actor)
{
    uint32_t wake_word = LOAD(actor->wake_word);
    if (!(wake_word & WAKE_REQUESTED) || !SWAP_IF(actor->wake_word, wake_word, wake_word + 1))
        return;
    STORE(actor->queued_bytes, 0);
    STORE(actor->woken_ns, monotonic_ns());
    STEP(Lock_Wake, actor->id);
    syscall(SYS_futex, &actor->wake_word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void wake_waiters_now(struct actor *actor)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    wake_waiters(actor);
}
