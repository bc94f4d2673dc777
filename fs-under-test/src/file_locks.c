/* Advisory locks, in one table in shared DRAM. Taking a free lock needs no system call. The kernel
 * is asked only whether the owner of a conflicting lock still lives. */
#include <linux/futex.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include "actors.h"
#include "descriptors.h"
#include "file_locks.h"
#include "lock_owners.h"
#include "locks.h"

/* An owner that dies wakes nobody, so a waiter tries again after this long. */
#define RECHECK_NS 10000000
/* The longest cycle of waiting owners that is found, as on Linux. */
#define MAX_CYCLE_OWNERS 10

static struct actor *table_enter(struct simurgh *v)
{
    struct actor *self = actor_begin(v);
    if (self)
        lock_take(v, self, key_of(v, &v->shared->advisory.lock));
    return self;
}

static void table_leave(struct simurgh *v, struct actor *self, bool changed)
{
    struct advisory_table *table = &v->shared->advisory;
    while (table->count && !table->locks[table->count - 1].owner)
        STORE(table->count, table->count - 1);
    bool wakes = changed && table->awaited;
    if (wakes)
        STORE(table->awaited, 0);
    lock_release_all(v, self);
    actor_end(self);
    if (wakes)
        syscall(SYS_futex, &table->awaited, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static bool forget_if_dead(struct simurgh *v, uint32_t owner)
{
    struct advisory_table *table = &v->shared->advisory;
    if (pool_is_held(v, OWNER_BYTES + owner))
        return false;
    for (uint32_t i = 0; i < table->count; i++)
        if (table->locks[i].owner == owner)
            STORE(table->locks[i].owner, 0);
    return true;
}

/* Whether `a` is a lock that is held on the file of `b`, and of the same family. */
static bool same_file(const struct advisory *a, const struct advisory *b)
{
    return a->owner && !a->is_awaited && a->inode == b->inode && a->is_flock == b->is_flock;
}

static bool overlap(const struct advisory *a, const struct advisory *b)
{
    return a->first <= b->last && b->first <= a->last;
}

static const struct advisory *find_conflict(struct simurgh *v, const struct advisory *wanted)
{
    const struct advisory_table *table = &v->shared->advisory;
    for (uint32_t i = 0; wanted->type != F_UNLCK && i < table->count; i++) {
        const struct advisory *held = &table->locks[i];
        if (same_file(held, wanted) && held->owner != wanted->owner && overlap(held, wanted) &&
            (held->type == F_WRLCK || wanted->type == F_WRLCK) && !forget_if_dead(v, held->owner))
            return held;
    }
    return NULL;
}

static bool has_room(struct simurgh *v, uint32_t needed)
{
    const struct advisory_table *table = &v->shared->advisory;
    uint32_t room = MAX_ADVISORY - table->count, alive = 0;
    for (uint32_t i = 0; room < needed && i < table->count; i++)
        room += !table->locks[i].owner;
    for (uint32_t i = 0; room < needed && i < table->count; i++) {
        uint32_t owner = table->locks[i].owner;
        if (owner && owner != alive && forget_if_dead(v, owner))
            return has_room(v, needed);
        alive = owner;
    }
    return room >= needed;
}

/* Stores the owner last, so that a process that dies here leaves no half-made lock. */
static void add(struct advisory_table *table, struct advisory lock)
{
    uint32_t i = 0, owner = lock.owner;
    while (table->locks[i].owner)
        i++;
    STORE(table->count, MAX(table->count, i + 1));
    lock.owner = 0;
    table->locks[i] = lock;
    STORE(table->locks[i].owner, owner);
}

static bool splits(const struct advisory *wanted, const struct advisory *held)
{
    return same_file(held, wanted) && held->owner == wanted->owner && held->type != wanted->type &&
           held->first < wanted->first && held->last > wanted->last;
}

/* Replaces whatever the owner holds in the range, and joins neighbours of one type. */
static int grant(struct simurgh *v, struct advisory wanted)
{
    struct advisory_table *table = &v->shared->advisory;
    uint32_t needed = wanted.type != F_UNLCK;
    for (uint32_t i = 0; i < table->count; i++)
        needed += splits(&wanted, &table->locks[i]);
    if (!has_room(v, needed))
        return -ENOLCK;
    for (uint32_t i = 0; i < table->count; i++) {
        struct advisory *held = &table->locks[i];
        if (!same_file(held, &wanted) || held->owner != wanted.owner)
            continue;
        if (held->type == wanted.type && held->first <= wanted.last + 1 &&
            wanted.first <= held->last + 1) {
            wanted.first = MIN(wanted.first, held->first);
            wanted.last = MAX(wanted.last, held->last);
        }
        if (!overlap(held, &wanted))
            continue;
        if (splits(&wanted, held)) {
            struct advisory rest = *held;
            rest.first = wanted.last + 1;
            add(table, rest);
        }
        if (held->first < wanted.first)
            STORE(held->last, wanted.first - 1);
        else if (held->last > wanted.last)
            STORE(held->first, wanted.last + 1);
        else
            STORE(held->owner, 0);
    }
    if (wanted.type != F_UNLCK)
        add(table, wanted);
    return 0;
}

static const struct advisory *find_awaited(const struct advisory_table *table, uint32_t owner)
{
    for (uint32_t i = 0; i < table->count; i++)
        if (table->locks[i].owner == owner && table->locks[i].is_awaited)
            return &table->locks[i];
    return NULL;
}

/* Whether the owner of `conflict` waits for `waiter`, directly or through other processes. */
static bool would_deadlock(struct simurgh *v, uint32_t waiter, const struct advisory *conflict)
{
    for (int step = 0; conflict && step < MAX_CYCLE_OWNERS; step++) {
        if (conflict->owner == waiter)
            return true;
        const struct advisory *awaited = find_awaited(&v->shared->advisory, conflict->owner);
        conflict = awaited ? find_conflict(v, awaited) : NULL;
    }
    return false;
}

/* Returns -EAGAIN to go on waiting. Only a process's wait is recorded: as on Linux, deadlocks are
 * not looked for among the locks of open file descriptions. */
static int begin_waiting(struct simurgh *v, struct advisory wanted, const struct advisory *conflict)
{
    bool is_process = wanted.pid > 0;
    if (is_process && would_deadlock(v, wanted.owner, conflict))
        return -EDEADLK;
    wanted.is_awaited = true;
    if (is_process && has_room(v, 1))
        add(&v->shared->advisory, wanted);
    STORE(v->shared->advisory.awaited, 1);
    return -EAGAIN;
}

static void end_waiting(struct advisory_table *table, const struct advisory *wanted)
{
    for (uint32_t i = 0; i < table->count; i++) {
        struct advisory *lock = &table->locks[i];
        if (lock->is_awaited && lock->owner == wanted->owner && lock->inode == wanted->inode &&
            lock->first == wanted->first && lock->last == wanted->last)
            STORE(lock->owner, 0);
    }
}

static int attempt(struct simurgh *v, struct advisory wanted, bool will_wait)
{
    struct actor *self = table_enter(v);
    if (!self)
        return -EDEADLK;
    if (will_wait)
        end_waiting(&v->shared->advisory, &wanted);
    const struct advisory *conflict = find_conflict(v, &wanted);
    int error = !conflict   ? grant(v, wanted)
                : will_wait ? begin_waiting(v, wanted, conflict)
                            : -EAGAIN;
    /* As on Linux, flock gives up a shared lock that it cannot make exclusive at once. */
    if (error && wanted.is_flock) {
        wanted.type = F_UNLCK;
        grant(v, wanted);
    }
    table_leave(v, self, !error);
    return error;
}

/* Runs the handlers of pending signals that the caller had not blocked, and returns whether one of
 * them ends the wait. A handler may never return, so the record of the wait is removed first. */
static bool is_interrupted(struct simurgh *v, const struct advisory *wanted,
                           const sigset_t *blocked)
{
    sigset_t pending, mask;
    bool has_signals = false, interrupts = false;
    sigpending(&pending);
    sigfillset(&mask);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigismember(&pending, number) != 1 || sigismember(blocked, number))
            continue;
        has_signals = true;
        sigdelset(&mask, number);
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL &&
            action.sa_handler != SIG_IGN && !(action.sa_flags & SA_RESTART))
            interrupts = true;
    }
    struct actor *self = has_signals ? table_enter(v) : NULL;
    if (!self)
        return false;
    end_waiting(&v->shared->advisory, wanted);
    table_leave(v, self, false);
    /* Unblocks only the signals seen above: one that has come since must interrupt the next round.
     */
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    sigfillset(&mask);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return interrupts;
}

/* Signals are blocked during the wait, since one that came between two sleeps would be missed. */
static int take(struct simurgh *v, struct advisory wanted, bool waits)
{
    int error = attempt(v, wanted, false);
    if (error != -EAGAIN || !waits)
        return error;
    sigset_t all, blocked;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &blocked);
    for (error = attempt(v, wanted, true); error == -EAGAIN;) {
        struct timespec limit = {0, RECHECK_NS};
        syscall(SYS_futex, &v->shared->advisory.awaited, FUTEX_WAIT, 1, &limit, NULL, 0);
        error = is_interrupted(v, &wanted, &blocked) ? -EINTR : attempt(v, wanted, true);
    }
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    return error;
}

static int report_conflict(struct simurgh *v, const struct advisory *wanted, struct flock *range)
{
    struct actor *self = table_enter(v);
    if (!self)
        return -EDEADLK;
    const struct advisory *held = find_conflict(v, wanted);
    range->l_type = (short)(held ? held->type : F_UNLCK);
    if (held) {
        range->l_whence = SEEK_SET;
        range->l_start = (off_t)held->first;
        range->l_len = held->last == INT64_MAX ? 0 : (off_t)(held->last - held->first + 1);
        range->l_pid = held->pid;
    }
    table_leave(v, self, false);
    return 0;
}

/* Sets the lock's inode, and returns the descriptor's flags. */
static int identify(struct simurgh *v, int descriptor, struct advisory *wanted)
{
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    int flags = LOAD(file->flags);
    wanted->inode = file->handle.inode;
    file_put(v, file);
    return flags & O_PATH ? -EBADF : flags;
}

int simurgh_lock(struct simurgh *v, int descriptor, const struct simurgh_owner *owner, int command,
                 struct flock *range)
{
    ENTRY(v);
    struct advisory wanted = {.owner = owner->id, .pid = owner->pid, .type = range->l_type};
    int flags = identify(v, descriptor, &wanted);
    if (flags < 0)
        return flags;
    off_t first = range->l_start, last = INT64_MAX;
    if (first < 0 || (range->l_len < 0 && first + range->l_len < 0) ||
        range->l_whence != SEEK_SET || !owner->id ||
        (command != F_GETLK && command != F_SETLK && command != F_SETLKW) ||
        (range->l_type != F_RDLCK && range->l_type != F_WRLCK &&
         (range->l_type != F_UNLCK || command == F_GETLK)))
        return -EINVAL;
    if (range->l_len < 0) {
        last = first - 1;
        first += range->l_len;
    } else if (range->l_len > 0 && __builtin_add_overflow(first, range->l_len - 1, &last)) {
        return -EOVERFLOW;
    }
    wanted.first = first;
    wanted.last = last;
    if (command == F_GETLK)
        return report_conflict(v, &wanted, range);
    if (wanted.type != F_UNLCK &&
        (flags & O_ACCMODE) == (wanted.type == F_RDLCK ? O_WRONLY : O_RDONLY))
        return -EBADF;
    return take(v, wanted, command == F_SETLKW);
}

int simurgh_flock(struct simurgh *v, int descriptor, const struct simurgh_owner *owner,
                  int operation)
{
    ENTRY(v);
    int kind = operation & ~LOCK_NB;
    struct advisory wanted = {.owner = owner->id, .is_flock = true, .last = INT64_MAX};
    wanted.type = kind == LOCK_SH ? F_RDLCK : kind == LOCK_EX ? F_WRLCK : F_UNLCK;
    if (!owner->id || (wanted.type == F_UNLCK && kind != LOCK_UN))
        return -EINVAL;
    int flags = identify(v, descriptor, &wanted);
    return flags < 0 ? flags : take(v, wanted, !(operation & LOCK_NB));
}

void advisory_owner_left(struct simurgh *v, uint32_t owner)
{
    const struct advisory_table *table = &v->shared->advisory;
    struct actor *self = LOAD(table->count) ? table_enter(v) : NULL;
    if (!self)
        return;
    uint32_t i = 0;
    while (i < table->count && table->locks[i].owner != owner)
        i++;
    table_leave(v, self, i < table->count && forget_if_dead(v, owner));
}

static bool is_among(struct simurgh *v, uint64_t inode, const int *descriptors, size_t count)
{
    struct advisory found;
    for (size_t i = 0; i < count; i++)
        if (identify(v, descriptors[i], &found) >= 0 && found.inode == inode)
            return true;
    return false;
}

void simurgh_note_closing(struct simurgh *v, const struct simurgh_owner *owner,
                          const int *descriptors, size_t count)
{
    ENTRY(v);
    struct advisory_table *table = &v->shared->advisory;
    struct actor *self = table_enter(v);
    if (!self)
        return;
    for (uint32_t i = 0; i < table->count; i++)
        if (table->locks[i].owner == owner->id)
            table->locks[i].is_closing = is_among(v, table->locks[i].inode, descriptors, count);
    table_leave(v, self, false);
}

static bool is_open(struct simurgh *v, uint64_t inode)
{
    for (uint32_t i = 0; v->process >= 0 && i < LOAD(v->slots_touched); i++)
        if (LOAD(v->shared->pins[v->process][i]) == inode)
            return true;
    return false;
}

void simurgh_unlock_closed(struct simurgh *v, const struct simurgh_owner *owner)
{
    ENTRY(v);
    struct advisory_table *table = &v->shared->advisory;
    struct actor *self = table_enter(v);
    if (!self)
        return;
    for (uint32_t i = 0; i < table->count; i++)
        if (table->locks[i].owner == owner->id &&
            (table->locks[i].is_awaited || table->locks[i].is_closing ||
             !is_open(v, table->locks[i].inode)))
            STORE(table->locks[i].owner, 0);
    table_leave(v, self, true);
}
