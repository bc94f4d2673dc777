/* The one place where the library waits, after SmartCon (Gim et al.) and tla/Waiting.tla.
 *
 * A waiter spins for a bounded time, or sleeps on the holder's bell: a futex whose low bit asks for
 * a ring, below a count of rings. The holder looks at that bit after the locked instruction that
 * ends its call, so unlocking stays a plain store. A ring wakes all, so no sleeper depends on
 * another. A sleep has a timeout only because the holder may die before it rings.
 */
#include <immintrin.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "actors.h"
#include "monitors.h"
#include "processes.h"
#include "waiting.h"

#define BELL_WANTED 1U
#define MAX_PAUSES 256
#define GRACE_NS 3000UL
#define SPIN_POLICY_NS 1000000000UL
#define MAX_SLEEP_NS 10000000UL

/* The cheapest test first. */
static enum simurgh_decision decide(struct simurgh *v, const struct actor *holder, uint64_t now)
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

static void begin(struct simurgh *v, struct waiting *waiting, uint32_t holder, uint64_t now)
{
    enum simurgh_decision decision = decide(v, &v->shared->actors[holder - 1], now);
    ADD(v->shared->monitors.decisions[decision], 1);
    waiting->decided_ns = now;
    waiting->sleep_ns = MIN(v->options.lock_timeout_ns, MAX_SLEEP_NS);
    if (decision == SIMURGH_SPUN_BY_POLICY)
        waiting->spin_ns = SPIN_POLICY_NS;
    else if (decision == SIMURGH_SPUN_FOR_DEVICE || decision == SIMURGH_SPUN_FOR_CPU)
        waiting->spin_ns = device_switch_ns(v);
}

/* Each look at the lock takes its line from the holder, so the looks grow further apart. */
static void spin(struct waiting *waiting)
{
    waiting->pauses = MIN(2 * waiting->pauses + 1, MAX_PAUSES);
    for (uint32_t i = 0; i < waiting->pauses; i++)
        _mm_pause();
}

/* Not through a function of the C library at which a thread can be cancelled. */
static void sleep_on(struct simurgh *v, struct waiting *waiting, struct actor *holder,
                     const uint64_t *word, uint64_t seen)
{
    struct monitors *monitors = &v->shared->monitors;
    uint32_t ticket = __atomic_or_fetch(&holder->bell, BELL_WANTED, __ATOMIC_SEQ_CST);
    if (LOAD(*word) != seen)
        return;
    if (!waiting->queued)
        ADD(holder->queued_bytes, actor_own_work());
    waiting->queued = true;
    ADD(monitors->sleeps, 1);
    struct timespec limit = {0, (long)waiting->sleep_ns};
    if (syscall(SYS_futex, &holder->bell, FUTEX_WAIT, ticket, &limit, NULL, 0) == 0) {
        device_note_switch(v, monotonic_ns() - LOAD(holder->rung_ns));
    } else if (errno == ETIMEDOUT) {
        ADD(monitors->timeouts, 1);
        process_check_holder(v, LOAD(holder->holder));
        waiting->sleep_ns = MIN(2 * waiting->sleep_ns, MAX_SLEEP_NS);
        return;
    }
    waiting->queued = false;
}

/* The timeout takes nothing from anyone: it only decides when to ask whether the holder is dead. */
void wait_for(struct simurgh *v, struct waiting *waiting, uint32_t holder, const uint64_t *word,
              uint64_t seen)
{
    uint64_t now = monotonic_ns();
    if (!waiting->since_ns)
        waiting->since_ns = now;
    uint64_t waited_ns = now - waiting->since_ns;
    /* A short call is over before the kernel could put us to sleep, and would still pay to wake. */
    if (v->options.wait == SIMURGH_ADAPTIVE && waited_ns < GRACE_NS) {
        spin(waiting);
        return;
    }
    if (!waiting->decided_ns)
        begin(v, waiting, holder, now);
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

void ring(struct actor *actor)
{
    uint32_t bell = LOAD(actor->bell);
    if (!(bell & BELL_WANTED) || !SWAP_IF(actor->bell, bell, bell + 1))
        return;
    STORE(actor->queued_bytes, 0);
    STORE(actor->rung_ns, monotonic_ns());
    STEP(Lock_Wake, actor->id);
    syscall(SYS_futex, &actor->bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void ring_early(struct actor *actor)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    ring(actor);
}
