// SPDX-License-Identifier: GPL-2.0-or-later
/* One process has the turn, and schedule.c chooses among its threads. The turn moves when its
 * holder gives it up, falls asleep in the kernel, is stopped or ends. It moves only once every
 * process either wants it or is asleep, so the choice does not depend on how fast the kernel wakes
 * them.
 *
 * A process can be killed at any instruction, so nothing here takes a lock. Any process that waits
 * may move the turn: all would make the same choice, and one compare-and-swap succeeds.
 */
#include "turns.h"

#include "processes.h"

enum {
    NOBODY = 0xffff,
    FORKING = -1, /* in place of a pid that is not known yet */
    WAIT_NANOSECONDS = 2000000,
    POLL_NANOSECONDS = 100000,
    WAITERS_MAX = 100,
    /* A sleep of up to this length is taken for a pause between polls, and keeps the turn. */
    SHORT_SLEEP_NANOSECONDS = 20000000,
};

static struct cl_turns *turns;
static UInt our_slot, child_slot = NOBODY;
static Int taken_at = -1; /* the turn's `moves` when this process last took it */
static UInt threads_in_kernel;
static ULong random_state;
/* One in so many points switches processes: while a store is not yet fenced, and at other times. */
static UInt exposed_odds, other_odds;
/* The parent of a vfork is held until its child calls exec, so the child runs in its turn. */
static Bool is_in_vfork, borrows_turn;

static union cl_turn present_turn(void)
{
    return (union cl_turn){.word = __atomic_load_n(&turns->turn.word, __ATOMIC_SEQ_CST)};
}

static Bool replace_turn(union cl_turn seen, union cl_turn next)
{
    return __atomic_compare_exchange_n(&turns->turn.word, &seen.word, next.word, False,
                                       __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

/* Spoils any choice that another process is in the middle of making. */
static void count_change(void)
{
    union cl_turn seen;
    union cl_turn next;
    do {
        next = seen = present_turn();
        next.changes++;
    } while (!replace_turn(seen, next));
}

static UInt add_process(Int pid)
{
    UInt slot = 0;
    while (slot < CL_PROCESSES_MAX && turns->processes[slot].pid != 0)
        slot++;
    if (slot == CL_PROCESSES_MAX) {
        refuse("the workload has more than %d processes at once, which is the limit for a seeded "
               "schedule. Start fewer",
               CL_PROCESSES_MAX);
        VG_(exit)(1);
    }
    struct cl_process *process = &turns->processes[slot];
    process->number = ++turns->started;
    process->is_active = True;
    process->is_waiting = process->is_told_to_end = False;
    process->pid = pid;
    turns->slots_used = max_of(turns->slots_used, slot + 1);
    __atomic_add_fetch(&turns->live, 1, __ATOMIC_SEQ_CST);
    count_change();
    return slot;
}

static void remove_process(UInt slot, Int pid)
{
    if (__atomic_compare_exchange_n(&turns->processes[slot].pid, &pid, 0, False, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST))
        __atomic_sub_fetch(&turns->live, 1, __ATOMIC_SEQ_CST);
}

static void seed_process(void)
{
    static const UInt exposed[] = {2, 3, 4, 8};
    static const UInt other[] = {4, 8, 16, 32};
    random_state = ~session->schedule_seed;
    exposed_odds = exposed[random_below(&random_state, 4)];
    other_odds = other[random_below(&random_state, 4)];
    random_state ^= (ULong)turns_process_number() << 40;
}

/* A process keeps its slot through exec. */
void turns_start(void)
{
    turns = &session->turns;
    Int pid = VG_(getpid)();
    while (our_slot < turns->slots_used && turns->processes[our_slot].pid != pid)
        our_slot++;
    if (turns->started == 0) {
        turns->supervisor_pid = VG_(getppid)();
        taken_at = 0;
    }
    if (our_slot == turns->slots_used)
        our_slot = add_process(pid);
    seed_process();
}

void turns_before_fork(ThreadId tid)
{
    if (is_scheduled())
        child_slot = add_process(FORKING);
}

/* The parent and the child both do this, since either may be killed first. */
static void name_child(Int pid)
{
    Int unknown = FORKING;
    __atomic_compare_exchange_n(&turns->processes[child_slot].pid, &unknown, pid, False,
                                __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

void turns_after_fork(void)
{
    name_child(VG_(getpid)());
    our_slot = child_slot;
    child_slot = NOBODY;
    taken_at = -1;
    threads_in_kernel = 0;
    borrows_turn = is_in_vfork;
    seed_process();
}

static void publish_activity(void)
{
    struct cl_process *process = &turns->processes[our_slot];
    /* A process whose last thread has ended keeps the turn until it is gone. */
    Bool is_active = threads_in_kernel < live_threads || live_threads == 0;
    if (is_active != process->is_active) {
        process->is_active = is_active;
        count_change();
    }
}

void turns_thread_is_active(void)
{
    if (self.may_sleep)
        threads_in_kernel--;
    self.may_sleep = False;
    publish_activity();
}

static Bool is_short(UWord address)
{
    const struct vki_timespec *time = (const struct vki_timespec *)address;
    return is_readable(address, sizeof *time) && time->tv_sec == 0 &&
           time->tv_nsec <= SHORT_SLEEP_NANOSECONDS;
}

static Bool is_pause(UInt number, const UWord *args)
{
    return number == __NR_sched_yield || (number == __NR_nanosleep && is_short(args[0])) ||
           (number == __NR_clock_nanosleep && is_short(args[2]));
}

/* These may sleep, but never until another process of the workload has run. */
static Bool ends_by_itself(UInt number)
{
    switch (number) {
    case __NR_clone:
    case __NR_fork:
    case __NR_vfork:
    case __NR_execve:
    case __NR_execveat:
    case __NR_exit_group:
    case __NR_fsync:
    case __NR_fdatasync:
    case __NR_msync:
    case __NR_sync:
    case __NR_syncfs:
        return True;
    default:
        return self.written_pool >= 0;
    }
}

enum readiness { WANTS_TURN, CANNOT_RUN, UNSETTLED };

static enum readiness readiness_of(UInt slot)
{
    const struct cl_process *process = &turns->processes[slot];
    Int pid = process->pid;
    if (pid == 0)
        return CANNOT_RUN;
    if (slot == our_slot)
        return WANTS_TURN;
    enum activity activity = pid == FORKING ? AWAKE : process_activity(pid);
    /* Others can tell a zombie from a process that is gone, and the supervisor reaps at once. */
    if (activity == ENDED && process_parent(pid) == turns->supervisor_pid)
        return UNSETTLED;
    if (activity == ENDED)
        remove_process(slot, pid);
    if (activity == ENDED || activity == STOPPED)
        return CANNOT_RUN;
    if (process->is_active)
        return WANTS_TURN;
    return activity == ASLEEP ? CANNOT_RUN : UNSETTLED;
}

/* What these take, the kernel also gives to a sleeper that it wakes, without the turn. */
static Bool competes_in_kernel(UInt number)
{
    switch (number) {
    case __NR_fcntl:
    case __NR_flock:
    case __NR_read:
    case __NR_readv:
    case __NR_recvfrom:
    case __NR_recvmsg:
    case __NR_accept:
    case __NR_accept4:
        return True;
    default:
        return False;
    }
}

static void let_woken_go_first(UInt number)
{
    static const struct vki_timespec pause = {0, POLL_NANOSECONDS};
    if (!competes_in_kernel(number) || !turn_is_shared())
        return;
    for (UInt slot = 0; slot < turns->slots_used; slot++)
        while (!turns->processes[slot].is_active && readiness_of(slot) == UNSETTLED)
            raw_syscall(__NR_nanosleep, (UWord)&pause, 0, 0, 0);
}

Bool turns_before_syscall(UInt number, const UWord *args)
{
    let_woken_go_first(number);
    is_in_vfork = number == __NR_clone && (args[0] & VKI_CLONE_VFORK);
    Bool pauses = is_pause(number, args);
    if (!pauses && !ends_by_itself(number) && !self.may_sleep) {
        self.may_sleep = True;
        threads_in_kernel++;
        publish_activity();
    }
    return pauses && turn_is_shared();
}

void turns_after_syscall(SysRes result)
{
    if (child_slot != NOBODY && sr_isError(result))
        remove_process(child_slot, FORKING);
    else if (child_slot != NOBODY)
        name_child((Int)sr_Res(result));
    child_slot = NOBODY;
    turns_thread_is_active();
}

Bool turn_is_ours(void)
{
    union cl_turn turn = present_turn();
    return borrows_turn || (turn.holder == our_slot && turn.moves == taken_at);
}

Bool turn_is_shared(void)
{
    return turns->live > 1 && !borrows_turn;
}

Bool turn_should_move(void)
{
    return turn_is_shared() &&
           random_below(&random_state, self.has_exposed_store ? exposed_odds : other_odds) == 0;
}

void turn_give_up(void)
{
    if (!turn_is_shared() || !turn_is_ours())
        return;
    turns->previous = our_slot;
    for (union cl_turn seen = present_turn(); seen.holder == our_slot; seen = present_turn()) {
        union cl_turn next = seen;
        next.holder = NOBODY;
        replace_turn(seen, next);
    }
}

/* Lists those that want the turn, but for `left_out`. Returns -1 if that is not settled yet. */
static Int list_candidates(UInt left_out, UShort *slots)
{
    Int count = 0;
    for (UInt slot = 0; slot < turns->slots_used; slot++) {
        enum readiness readiness = readiness_of(slot);
        if (readiness == UNSETTLED)
            return -1;
        if (readiness == WANTS_TURN && slot != left_out)
            slots[count++] = slot;
    }
    return count;
}

/* The process that gave the turn up gets it back only if no other can run. */
static void try_to_move_turn(union cl_turn seen)
{
    static UShort slots[CL_PROCESSES_MAX];
    UInt left_out = seen.holder == NOBODY ? turns->previous : NOBODY;
    /* The list is made twice: after we saw A asleep, B may have woken A and gone to sleep. */
    Int count = list_candidates(left_out, slots);
    if (count < 0 || list_candidates(left_out, slots) != count)
        return;
    ULong state = session->schedule_seed ^ (ULong)seen.moves << 48;
    union cl_turn next = seen;
    next.holder = count > 0 ? slots[random_below(&state, count)] : our_slot;
    next.moves++;
    if (replace_turn(seen, next) && next.holder != our_slot) {
        UInt *wakeups = &turns->processes[next.holder].wakeups;
        __atomic_add_fetch(wakeups, 1, __ATOMIC_SEQ_CST);
        raw_syscall(__NR_futex, (UWord)wakeups, VKI_FUTEX_WAKE, 1, 0);
    }
}

void turn_await(ThreadId tid)
{
    UInt *wakeups = &turns->processes[our_slot].wakeups;
    while (!turn_is_ours() && !VG_(is_exiting)(tid)) {
        UInt wakeups_seen = __atomic_load_n(wakeups, __ATOMIC_SEQ_CST);
        union cl_turn seen = present_turn();
        if (seen.holder == our_slot) {
            taken_at = seen.moves;
            break;
        }
        VG_(release_BigLock)(tid, STATUS_YIELDING, "crashline waits for a process");
        Bool is_free = seen.holder == NOBODY || readiness_of(seen.holder) == CANNOT_RUN;
        if (is_free)
            try_to_move_turn(seen);
        /* Each waiter polls less often when more wait, which keeps the total rate constant. */
        Long others = (Long)min_of(max_of(turns->live, 2) - 1, WAITERS_MAX);
        struct vki_timespec pause = {0, others * (is_free ? POLL_NANOSECONDS : WAIT_NANOSECONDS)};
        if (present_turn().holder != our_slot)
            raw_syscall(__NR_futex, (UWord)wakeups, VKI_FUTEX_WAIT, wakeups_seen, (UWord)&pause);
        VG_(acquire_BigLock)(tid, "crashline waits for a process");
    }
}

UInt turns_process_number(void)
{
    return turns->processes[our_slot].number;
}

void turns_set_waiting(Bool is_waiting)
{
    turns->processes[our_slot].is_waiting = is_waiting;
}

Bool turns_another_is_waiting(void)
{
    for (UInt slot = 0; slot < turns->slots_used; slot++)
        if (slot != our_slot && turns->processes[slot].pid && turns->processes[slot].is_waiting)
            return True;
    return False;
}

void turns_tell_to_end(Int target)
{
    for (UInt slot = 0; slot < turns->slots_used; slot++)
        if (target <= 0 || turns->processes[slot].pid == target)
            turns->processes[slot].is_told_to_end = True;
}

void turns_forget_told_to_end(void)
{
    turns->processes[our_slot].is_told_to_end = False;
}

Bool turns_is_told_to_end(void)
{
    return turns->processes[our_slot].is_told_to_end;
}
