// SPDX-License-Identifier: GPL-2.0-or-later
/* One thread has the turn. The others leave generated code at its first instruction, and wait here
 * without Valgrind's lock. The turn moves only when every other thread is waiting or asleep in the
 * kernel, so the choice does not depend on how fast the kernel wakes them. No thread has the turn
 * unless its process has it: see turns.c.
 */
#include "schedule.h"

#include "deaths.h"
#include "processes.h"
#include "turns.h"

enum state { ABSENT, STARTING, READY, RUNNING, IN_KERNEL };

enum {
    /* Blocks without a point at which to switch, after which a thread is taken to be spinning. */
    SLICE_BLOCKS = 20000,
    WAIT_NANOSECONDS = 20000000,
    POLL_NANOSECONDS = 20000,
    FUTEX_WAIT_PRIVATE = 128,
    FUTEX_WAKE_PRIVATE = 129,
};

struct thread_entry {
    enum state state;
    Int task;     /* the kernel's id */
    UInt wakeups; /* a futex */
    Bool resumes; /* it was stopped at the point that comes next */
};

Word schedule_blocks_left;

static struct thread_entry *entries; /* by ThreadId */
static ThreadId entries_used;
static ThreadId current; /* the thread that has the turn */
static Word current_blocks_left;
static ULong random_state;
static ULong changes, quiet_at; /* count moves into and out of the kernel */
/* One in so many points switches threads: while a store is not yet fenced, and at other times. */
static UInt exposed_odds, other_odds;
static Bool is_stopping, is_deciding;
static Bool lets_process_run; /* the thread that is stopping gives up its process's turn too */

/* A bug may need many switches or one long stretch, so schedules differ in how often they switch.
 */
void schedule_start(void)
{
    static const UInt exposed[] = {2, 2, 3, 8};
    static const UInt other[] = {8, 16, 64, 256};
    entries = VG_(calloc)("crashline.entries", VG_N_THREADS, sizeof *entries);
    random_state = session->schedule_seed;
    exposed_odds = exposed[random_below(&random_state, 4)];
    other_odds = other[random_below(&random_state, 4)];
    turns_start();
}

void schedule_thread_created(ThreadId child)
{
    entries[child] = (struct thread_entry){.state = STARTING};
    entries_used = max_of(entries_used, child + 1);
    changes++;
    if (live_threads == 1)
        current = child;
    schedule_blocks_left = random_below(&random_state, 2) == 0 ? 0 : SLICE_BLOCKS;
}

void schedule_after_fork(ThreadId tid)
{
    VG_(memset)(entries, 0, entries_used * sizeof *entries);
    entries[tid] = (struct thread_entry){.state = IN_KERNEL, .task = VG_(gettid)()};
    is_deciding = False;
    current = tid;
    turns_after_fork();
}

Int schedule_task_of(ThreadId tid)
{
    return entries[tid].task;
}

static void wake(ThreadId tid)
{
    __atomic_add_fetch(&entries[tid].wakeups, 1, __ATOMIC_RELEASE);
    raw_syscall(__NR_futex, (UWord)&entries[tid].wakeups, FUTEX_WAKE_PRIVATE, 1, 0);
}

/* The thread cannot know whether it will block, so one that is waiting watches it. */
static void enter_kernel(ThreadId tid)
{
    entries[tid].state = IN_KERNEL;
    changes++;
    for (ThreadId other = 1; other < entries_used; other++) {
        if (entries[other].state == READY) {
            wake(other);
            break;
        }
    }
}

void schedule_before_syscall(ThreadId tid, UInt number, const UWord *args)
{
    if (turns_before_syscall(number, args) || (number == __NR_sched_yield && live_threads > 1))
        schedule_blocks_left = 0;
    enter_kernel(tid);
}

void schedule_after_syscall(SysRes result)
{
    changes++;
    turns_after_syscall(result);
}

/* It stays IN_KERNEL until it is gone, which is after the kernel has woken whoever joins it. */
void schedule_thread_ends(ThreadId tid)
{
    turns_thread_is_active();
    enter_kernel(tid);
}

void schedule_code_starts(ThreadId tid)
{
    if (!entries[tid].task)
        entries[tid].task = VG_(gettid)();
    changes += entries[tid].state != RUNNING;
    turns_thread_is_active();
    if (tid == current && turn_is_ours()) {
        entries[tid].state = RUNNING;
    } else {
        current_blocks_left = schedule_blocks_left;
        schedule_blocks_left = 0;
    }
}

/* These two return whether generated code must stop here. */

UWord schedule_slice_ends(void)
{
    lets_process_run = self_tid == current && turn_is_ours() && turn_is_shared();
    is_stopping = live_threads > 1 || self_tid != current || lets_process_run || !turn_is_ours() ||
                  deaths_want_waits();
    schedule_blocks_left = SLICE_BLOCKS;
    return is_stopping;
}

static Bool thread_should_switch(Bool is_syscall)
{
    if (live_threads < 2 || (is_syscall && !self.has_exposed_store))
        return False;
    return random_below(&random_state, self.has_exposed_store ? exposed_odds : other_odds) == 0;
}

UWord schedule_point(UWord is_syscall)
{
    struct thread_entry *entry = &entries[self_tid];
    Bool resumes = entry->resumes;
    entry->resumes = False;
    /* Counting afresh keeps the size of the environment, say, from moving every later switch. */
    if (live_threads == 1 && turn_is_shared())
        schedule_blocks_left = SLICE_BLOCKS;
    if (resumes)
        return 0;
    lets_process_run = turn_should_move();
    return is_stopping = entry->resumes = thread_should_switch(is_syscall) || lets_process_run;
}

static Bool is_asleep_or_gone(Int task)
{
    HChar state = process_state("/proc/self/task/%d/stat", task);
    return state == 0 || state == 'S' || state == 'Z' || state == 'X';
}

static Bool all_are_quiet(void)
{
    for (ThreadId other = 1; other < entries_used; other++) {
        const volatile struct thread_entry *entry = &entries[other];
        if (entry->state == STARTING ||
            (entry->state == IN_KERNEL && !is_asleep_or_gone(entry->task)))
            return False;
    }
    return True;
}

/* A thread that sleeps for Valgrind's lock gets it before we do, and then counts as a change. */
static void wait_until_quiet(ThreadId tid)
{
    static const struct vki_timespec pause = {0, POLL_NANOSECONDS};
    while (quiet_at != changes && entries[current].state != RUNNING && !VG_(is_exiting)(tid)) {
        ULong before = changes;
        VG_(release_BigLock)(tid, STATUS_YIELDING, "crashline polls");
        /* One that was seen asleep may have been woken by another before that was seen gone. */
        Bool quiet = all_are_quiet();
        quiet = quiet && all_are_quiet();
        if (!quiet)
            raw_syscall(__NR_nanosleep, (UWord)&pause, 0, 0, 0);
        VG_(acquire_BigLock)(tid, "crashline polls");
        if (quiet)
            quiet_at = before;
    }
}

/* `previous` gets the turn back only if no other thread can run. */
static void pass_turn(ThreadId previous)
{
    UInt count = 0;
    for (ThreadId other = 1; other < entries_used; other++)
        count += entries[other].state == READY && other != previous;
    UInt skipped = count > 1 ? random_below(&random_state, count) : 0;
    for (ThreadId other = 1; other < entries_used; other++) {
        if (entries[other].state == READY && other != previous && skipped-- == 0) {
            current = other;
            break;
        }
    }
    entries[current].state = RUNNING;
    schedule_blocks_left = SLICE_BLOCKS;
    wake(current);
}

static void wait_for_turn(ThreadId tid)
{
    static const struct vki_timespec pause = {0, WAIT_NANOSECONDS};
    UInt seen = entries[tid].wakeups;
    VG_(release_BigLock)(tid, STATUS_YIELDING, "crashline waits");
    raw_syscall(__NR_futex, (UWord)&entries[tid].wakeups, FUTEX_WAIT_PRIVATE, seen, (UWord)&pause);
    VG_(acquire_BigLock)(tid, "crashline waits");
}

/* Only after one of our own exits is it safe to let go of Valgrind's lock here. */
void schedule_code_stops(ThreadId tid)
{
    if (tid != current)
        schedule_blocks_left = current_blocks_left;
    if (!is_stopping)
        return;
    is_stopping = False;
    entries[tid].state = READY;
    deaths_thread_stops(lets_process_run && !entries[tid].resumes);
    if (lets_process_run)
        turn_give_up();
    while (entries[tid].state == READY && !VG_(is_exiting)(tid)) {
        if (entries[current].state == RUNNING || is_deciding) {
            wait_for_turn(tid);
            continue;
        }
        is_deciding = True;
        if (!turn_is_ours()) {
            turn_await(tid);
            changes++; /* another process may have woken any of our threads */
        }
        wait_until_quiet(tid);
        is_deciding = False;
        if (entries[current].state != RUNNING && turn_is_ours())
            pass_turn(current);
    }
}
