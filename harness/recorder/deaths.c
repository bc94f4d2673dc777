// SPDX-License-Identifier: GPL-2.0-or-later
/* Only one thread of the whole workload runs at a time, so the points have one order, and the seed
 * and a point's number name the same death in every run.
 */
#include "deaths.h"

#include "log.h"
#include "mappings.h"
#include "pools.h"
#include "schedule.h"
#include "stacks.h"
#include "turns.h"
#include "writes.h"

enum {
    /* The kernel's layout of a robust futex, and its limit on the length of a thread's list. */
    OWNER_MASK = 0x3fffffff,
    OWNER_DIED = 0x40000000,
    ROBUST_LIST_MAX = 2048,
};

struct robust_list {
    Addr first;
    Word futex_offset;
    Addr pending;
};

static UInt fatal_stack;     /* of the thread that a signal ended */
static Int parent_to_follow; /* the process at whose death this one has asked to be ended */
static Bool shares_other_memory;
static ULong pools_read;
static Bool has_read_watched;

static void log_place(enum cl_place kind, UInt stack, UInt detail)
{
    const struct cl_place_details details = {turns_process_number(), detail,
                                             turns_another_is_waiting()};
    log_event(CL_PLACE, kind, stack, 0, &details, sizeof details);
}

static void log_owner_died(Addr futex, Int task, UInt stack)
{
    const struct mapping *m = mapping_within(futex, futex + sizeof(UInt));
    if (!m || !m->shared || !is_readable(futex, sizeof(UInt)))
        return;
    UInt value = *(const UInt *)futex;
    if ((value & OWNER_MASK) != (UInt)task)
        return;
    value = (value & ~(UInt)OWNER_MASK) | OWNER_DIED;
    log_event(CL_STORE, CL_STORE_KERNEL, stack, logged_offset(m, futex), &value, sizeof value);
}

/* The kernel marks each robust mutex that a dying thread holds, and no tool sees those stores. So
 * they are logged beforehand, and the comparison with the final pool confirms them. */
static void log_robust_mutexes(Int task, UInt stack)
{
    const struct robust_list *list = NULL;
    SizeT bytes;
    if (raw_syscall(__NR_get_robust_list, task, (UWord)&list, (UWord)&bytes, 0) != 0 || !list ||
        !is_readable((Addr)list, sizeof *list))
        return;
    const Addr address_mask = ~(Addr)1; /* the lowest bit marks priority inheritance */
    Addr pending = list->pending & address_mask;
    Addr entry = list->first & address_mask;
    for (UInt n = 0; n < ROBUST_LIST_MAX && entry != (Addr)list && is_readable(entry, 8); n++) {
        if (entry != pending)
            log_owner_died(entry + list->futex_offset, task, stack);
        entry = *(const Addr *)entry & address_mask;
    }
    if (pending)
        log_owner_died(pending + list->futex_offset, task, stack);
}

static void die(UInt stack)
{
    for (ThreadId tid = 1; tid < VG_N_THREADS; tid++)
        if (schedule_task_of(tid))
            log_robust_mutexes(schedule_task_of(tid), stack);
    log_event(CL_DEATH, CL_KILLED, stack, 0, NULL, 0);
    raw_syscall(__NR_kill, VG_(getpid)(), VKI_SIGKILL, 0, 0);
}

static Bool has_died(void)
{
    return session->fatal_point && session->death_points >= session->fatal_point;
}

static void reach_point(enum cl_death_point kind, UInt stack)
{
    turns_set_waiting(False);
    log_place(CL_PLACE_DEATH_POINT, stack, kind);
    if (++session->death_points == session->fatal_point)
        die(stack);
}

void death_point(enum cl_death_point kind, Addr ip)
{
    if (has_death_points() && !has_died())
        reach_point(kind, stack_at(ip));
}

/* A lock or a flag in other shared memory may be released before the process's next event. */
void deaths_after_store(UInt stack)
{
    if (shares_other_memory && !has_died())
        reach_point(CL_AFTER_STORE, stack);
}

Bool deaths_want_waits(void)
{
    return has_died() || watches_oracle();
}

static void log_wait(UInt stack)
{
    if (stack != self.waits_at)
        log_place(CL_PLACE_WAIT, stack, 0);
    self.waits_at = stack;
}

void deaths_thread_stops(Bool is_spinning)
{
    if (has_death_points() && is_spinning)
        turns_set_waiting(True);
    if (deaths_want_waits())
        log_wait(stack_at(VG_(get_IP)(self_tid)));
}

static Bool is_watched(ULong offset, ULong bytes)
{
    for (UInt i = 0; i < session->watched_count; i++)
        if (offset < session->watched[i].end && session->watched[i].start < offset + bytes)
            return True;
    return False;
}

static void note_read(UInt pool, ULong offset, ULong bytes)
{
    if (!(pools_read >> pool & 1))
        log_place(CL_PLACE_READ, 0, pool);
    pools_read |= 1ULL << pool;
    if (!has_read_watched && is_watched(offset, bytes)) {
        has_read_watched = True;
        log_place(CL_PLACE_WATCHED_READ, 0, pool);
    }
}

void deaths_note_load(Addr address, UWord bytes)
{
    const struct mapping *m = mapping_within(address, address + bytes);
    if (m)
        note_read(m->pool, offset_in(m, address), bytes);
}

/* The descriptor that a call reads from, or -1. Loads from a private mapping are not followed. */
static Int source_of(UInt number, const UWord *args)
{
    switch (number) {
    case __NR_read:
    case __NR_readv:
    case __NR_pread64:
    case __NR_preadv:
    case __NR_preadv2:
    case __NR_splice:
    case __NR_copy_file_range:
        return (Int)args[0];
    case __NR_sendfile:
        return (Int)args[1];
    case __NR_mmap:
        return args[3] & (VKI_MAP_SHARED | VKI_MAP_ANONYMOUS) ? -1 : (Int)args[4];
    default:
        return -1;
    }
}

static Bool is_in_pool(Addr start, SizeT bytes)
{
    const struct mapping *m = mapping_within(start, start + bytes);
    return m && m->shared;
}

/* Whether the call writes to a pool, changes its size or syncs it. */
static Bool acts_on_pool(UInt number, const UWord *args)
{
    if (number == __NR_msync)
        return is_in_pool(args[0], args[1]);
    Bool syncs = number == __NR_fsync || number == __NR_fdatasync;
    Int fd = syncs ? (Int)args[0] : written_fd(number, args);
    return fd >= 0 && is_pool_fd(fd);
}

static Bool wakes_waiters_in_pool(UInt number, const UWord *args)
{
    return number == __NR_futex && (args[1] & FUTEX_OPERATION_MASK) == VKI_FUTEX_WAKE &&
           is_in_pool(args[0], sizeof(UInt));
}

static Bool may_wait_for_lock(UInt number)
{
    return number == __NR_futex || number == __NR_sched_yield || number == __NR_nanosleep ||
           number == __NR_clock_nanosleep || number == __NR_fcntl || number == __NR_flock ||
           number == __NR_semop || number == __NR_semtimedop;
}

static Bool maps_other_shared_memory(UInt number, const UWord *args)
{
    if (number != __NR_mmap)
        return number == __NR_shmat;
    Bool is_pool = !(args[3] & VKI_MAP_ANONYMOUS) && is_pool_fd((Int)args[4]);
    return (args[3] & VKI_MAP_SHARED) && (args[2] & VKI_PROT_WRITE) && !is_pool;
}

static Bool asks_to_end(Int signal)
{
    return signal == VKI_SIGTERM || signal == VKI_SIGINT || signal == VKI_SIGHUP ||
           signal == VKI_SIGQUIT || signal == VKI_SIGKILL;
}

/* Only pread says plainly what it reads. Any other call counts for the whole pool. */
static void note_reading_call(UInt number, const UWord *args)
{
    Int fd = source_of(number, args);
    Int pool = fd < 0 ? -1 : pool_of_fd(fd);
    if (pool >= 0 && number == __NR_pread64)
        note_read(pool, pool_start(pool) + args[3], args[2]);
    else if (pool >= 0)
        note_read(pool, pool_start(pool), CL_POOL_SPAN_BYTES);
}

void deaths_before_syscall(UInt number, const UWord *args)
{
    if (watches_oracle())
        note_reading_call(number, args);
    /* A parent that waits for its children is never the cause of a hang. */
    if (deaths_want_waits())
        log_wait(number == __NR_wait4 || number == __NR_waitid ? 0 : stack_here());
    if (!has_death_points())
        return;
    if (acts_on_pool(number, args) || wakes_waiters_in_pool(number, args))
        death_point(CL_BEFORE_CALL, VG_(get_IP)(self_tid) - 1);
    else if (may_wait_for_lock(number))
        turns_set_waiting(True);
    else if (maps_other_shared_memory(number, args))
        shares_other_memory = True;
    else if ((number == __NR_kill && asks_to_end((Int)args[1])) ||
             (number == __NR_tgkill && asks_to_end((Int)args[2])))
        turns_tell_to_end((Int)args[0]);
    else if (number == __NR_prctl && args[0] == VKI_PR_SET_PDEATHSIG)
        parent_to_follow = asks_to_end((Int)args[1]) ? VG_(getppid)() : 0;
}

/* A program that writes through calls often keeps its locks and counters outside the pool, so its
 * next event may come only after it has released them. */
void deaths_after_syscall(UInt number, const UWord *args)
{
    if (has_death_points() && acts_on_pool(number, args))
        death_point(CL_AFTER_CALL, VG_(get_IP)(self_tid) - 1);
}

void deaths_thread_ends(void)
{
    if (!session->recording)
        return;
    Bool exits = self.syscall == __NR_exit || self.syscall == __NR_exit_group;
    if (has_death_points() && !exits && !fatal_stack)
        fatal_stack = stack_at(VG_(get_IP)(self_tid));
    log_robust_mutexes(VG_(gettid)(), fatal_stack);
}

void deaths_after_fork(void)
{
    parent_to_follow = 0;
}

static Bool follows_dead_parent(void)
{
    return parent_to_follow && parent_to_follow != VG_(getppid)();
}

/* A process that handles the request to end does not die of it, so a fatal signal is another. */
void deaths_signal_is_handled(Int signal)
{
    if (!has_death_points() || !asks_to_end(signal))
        return;
    turns_forget_told_to_end();
    if (follows_dead_parent())
        parent_to_follow = 0;
}

void deaths_process_is_signalled(void)
{
    if (has_death_points() && !turns_is_told_to_end() && !follows_dead_parent())
        log_place(CL_PLACE_SIGNAL, fatal_stack, 0);
}
