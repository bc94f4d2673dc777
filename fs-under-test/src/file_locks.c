/* Advisory locks, in one table in shared DRAM. Taking a free lock needs no system call. The kernel
 * is asked only whether the owner of a lock that is in the way still lives. */
#include <linux/futex.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include "actors.h"
#include "bequests.h"
#include "descriptors.h"
#include "file_locks.h"
#include "locks.h"

/* Nobody announces a death, so a waiter looks again after this long. */
#define NAP_NS 10000000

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

static bool same_file(const struct advisory *a, const struct advisory *b)
{
    return a->owner && a->inode == b->inode && a->is_flock == b->is_flock;
}

static bool overlap(const struct advisory *a, const struct advisory *b)
{
    return a->first <= b->last && b->first <= a->last;
}

static const struct advisory *obstacle(struct simurgh *v, const struct advisory *wish)
{
    const struct advisory_table *table = &v->shared->advisory;
    for (uint32_t i = 0; wish->type != F_UNLCK && i < table->count; i++) {
        const struct advisory *held = &table->locks[i];
        if (same_file(held, wish) && held->owner != wish->owner && overlap(held, wish) &&
            (held->type == F_WRLCK || wish->type == F_WRLCK) && !forget_if_dead(v, held->owner))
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

/* The owner comes last, so that a death leaves no half-made lock. */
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

static bool splits(const struct advisory *wish, const struct advisory *held)
{
    return same_file(held, wish) && held->owner == wish->owner && held->type != wish->type &&
           held->first < wish->first && held->last > wish->last;
}

/* Replaces whatever the owner holds in the range, and joins neighbours of one type. */
static int grant(struct simurgh *v, struct advisory wish)
{
    struct advisory_table *table = &v->shared->advisory;
    uint32_t needed = wish.type != F_UNLCK;
    for (uint32_t i = 0; i < table->count; i++)
        needed += splits(&wish, &table->locks[i]);
    if (!has_room(v, needed))
        return -ENOLCK;
    for (uint32_t i = 0; i < table->count; i++) {
        struct advisory *held = &table->locks[i];
        if (!same_file(held, &wish) || held->owner != wish.owner)
            continue;
        if (held->type == wish.type && held->first <= wish.last + 1 &&
            wish.first <= held->last + 1) {
            wish.first = MIN(wish.first, held->first);
            wish.last = MAX(wish.last, held->last);
        }
        if (!overlap(held, &wish))
            continue;
        if (splits(&wish, held)) {
            struct advisory rest = *held;
            rest.first = wish.last + 1;
            add(table, rest);
        }
        if (held->first < wish.first)
            STORE(held->last, wish.first - 1);
        else if (held->last > wish.last)
            STORE(held->first, wish.last + 1);
        else
            STORE(held->owner, 0);
    }
    if (wish.type != F_UNLCK)
        add(table, wish);
    return 0;
}

static int attempt(struct simurgh *v, struct advisory wish, bool will_wait)
{
    struct actor *self = table_enter(v);
    if (!self)
        return -EDEADLK;
    int error = obstacle(v, &wish) ? -EAGAIN : grant(v, wish);
    /* As on Linux, flock gives up a shared lock that it cannot make exclusive at once. */
    if (error && wish.is_flock) {
        wish.type = F_UNLCK;
        grant(v, wish);
    }
    if (error && will_wait)
        STORE(v->shared->advisory.awaited, 1);
    table_leave(v, self, !error);
    return error;
}

/* Runs the handlers of pending signals. Returns whether one of them ends a wait. */
static bool is_interrupted(const sigset_t *blocked)
{
    sigset_t pending, all;
    bool interrupts = false;
    sigpending(&pending);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigismember(&pending, number) == 1 && !sigismember(blocked, number) &&
            sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL &&
            action.sa_handler != SIG_IGN && !(action.sa_flags & SA_RESTART))
            interrupts = true;
    }
    /* Only those that we have seen, or one that came just now would interrupt nothing. */
    sigfillset(&all);
    for (int number = 1; number < NSIG; number++)
        if (sigismember(&pending, number) == 1 && !sigismember(blocked, number))
            sigdelset(&all, number);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    return interrupts;
}

/* Signals are held back during the wait, since one that came between two naps would be missed. */
static int take(struct simurgh *v, struct advisory wish, bool waits)
{
    int error = attempt(v, wish, waits);
    if (error != -EAGAIN || !waits)
        return error;
    sigset_t all, blocked;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &blocked);
    while (error == -EAGAIN) {
        struct timespec nap = {0, NAP_NS};
        syscall(SYS_futex, &v->shared->advisory.awaited, FUTEX_WAIT, 1, &nap, NULL, 0);
        error = is_interrupted(&blocked) ? -EINTR : attempt(v, wish, true);
    }
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    return error;
}

static int report_obstacle(struct simurgh *v, const struct advisory *wish, struct flock *range)
{
    struct actor *self = table_enter(v);
    if (!self)
        return -EDEADLK;
    const struct advisory *held = obstacle(v, wish);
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

/* Fills in the file, and returns its flags. */
static int identify(struct simurgh *v, int descriptor, struct advisory *wish)
{
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    int flags = LOAD(file->flags);
    wish->inode = file->handle.inode;
    file_put(v, file);
    return flags & O_PATH ? -EBADF : flags;
}

int simurgh_lock(struct simurgh *v, int descriptor, const struct simurgh_owner *owner, int command,
                 struct flock *range)
{
    ENTRY(v);
    struct advisory wish = {.owner = owner->id, .pid = owner->pid, .type = range->l_type};
    int flags = identify(v, descriptor, &wish);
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
    wish.first = first;
    wish.last = last;
    if (command == F_GETLK)
        return report_obstacle(v, &wish, range);
    if (wish.type != F_UNLCK && (flags & O_ACCMODE) == (wish.type == F_RDLCK ? O_WRONLY : O_RDONLY))
        return -EBADF;
    return take(v, wish, command == F_SETLKW);
}

int simurgh_flock(struct simurgh *v, int descriptor, const struct simurgh_owner *owner,
                  int operation)
{
    ENTRY(v);
    int kind = operation & ~LOCK_NB;
    struct advisory wish = {.owner = owner->id, .is_flock = true, .last = INT64_MAX};
    wish.type = kind == LOCK_SH ? F_RDLCK : kind == LOCK_EX ? F_WRLCK : F_UNLCK;
    if (!owner->id || (wish.type == F_UNLCK && kind != LOCK_UN))
        return -EINVAL;
    int flags = identify(v, descriptor, &wish);
    return flags < 0 ? flags : take(v, wish, !(operation & LOCK_NB));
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
        if (table->locks[i].owner == owner->id && !is_open(v, table->locks[i].inode))
            STORE(table->locks[i].owner, 0);
    table_leave(v, self, true);
}
