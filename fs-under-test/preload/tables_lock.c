/* A spin lock, and no mutex: a signal handler must find the holder's name set by the instruction
 * that took the lock, and that name must stay the same in a child of fork. */
#include "tables_lock.h"

#include <pthread.h>

#define SPIN_ROUNDS 256
#define YIELD_ROUNDS 16
#define SLEEP_US 50

unsigned tables_lock_depth;

static THREAD_LOCAL char thread_name; /* its address names the thread */
static char *holder;

static void back_off(unsigned round)
{
    int before = errno;
    if (round < SPIN_ROUNDS)
        __builtin_ia32_pause();
    else if (round < SPIN_ROUNDS + YIELD_ROUNDS)
        sched_yield();
    else
        usleep(SLEEP_US);
    errno = before;
}

struct tables_lock tables_acquire(void)
{
    struct tables_lock lock = {.is_acquired = LOAD(holder) != &thread_name};
    if (!lock.is_acquired)
        return lock;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &lock.cancel_state);
    for (unsigned round = 0;
         LOAD(holder) || !__sync_bool_compare_and_swap(&holder, NULL, &thread_name); round++)
        back_off(round);
    return lock;
}

bool tables_try_lock(struct tables_lock *lock)
{
    bool is_needed = !__libc_single_threaded && LOAD(holder) != &thread_name;
    *lock = (struct tables_lock){.is_acquired = is_needed};
    if (is_needed) {
        if (!__sync_bool_compare_and_swap(&holder, NULL, &thread_name))
            return false;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &lock->cancel_state);
    }
    tables_lock_depth++;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return true;
}

void tables_release(int cancel_state)
{
    STORE(holder, NULL);
    pthread_setcancelstate(cancel_state, NULL);
}
