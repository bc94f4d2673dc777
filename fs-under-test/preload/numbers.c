/* Giving out, duplicating and closing descriptor numbers.
 *
 * A stand-in occupies each number in the kernel. A number that the program closes is kept as a
 * spare for the next open, so that neither call needs a system call.
 */
#include "numbers.h"

#include <pty.h>
#include <utmp.h>

#include "lock_calls.h"
#include "session.h"
#include "stand_ins.h"
#include "tables_lock.h"
#include "working_directory.h"

#define MAX_SPARES 32
/* A program that opens files on both sides in turn would otherwise pay for a new stand-in each
 * time. */
#define MAX_SPARES_GIVEN_TO_HOST 8
#define TRACKED_END 64 /* of the bits of closed_on_host */

struct description descriptions[SIMURGH_OPEN_MAX];

bool inherits_volume_fd(int fd)
{
    inherit_once();
    return file_of(fd) >= 0;
}

static bool has_blank_stand_in(int fd)
{
    unsigned entry = number_entry(fd);
    return entry == SPARE || entry == RESERVED ||
           (entry & IN_USE && descriptions[file_of(fd)].sharing == PRIVATE);
}

void number_set_entry(int fd, unsigned entry)
{
    if (fd >= this_process->numbers_end)
        this_process->numbers_end = fd + 1;
    STORE(this_process->numbers[fd], entry);
}

static void set_in_use(int fd, int file, bool cloexec)
{
    number_set_entry(fd, IN_USE | (cloexec ? CLOSES_ON_EXEC : 0) | file);
}

void number_adopt(int fd, int file, bool cloexec)
{
    descriptions[file].references++;
    set_in_use(fd, file, cloexec);
}

void description_release(int file)
{
    struct description *description = &descriptions[file];
    if (--description->references)
        return;
    if (description->owner.id)
        simurgh_drop_owner(volume, &description->owner);
    STORE(description->sharing, PRIVATE);
    simurgh_close(volume, file);
}

/* Closing any descriptor of a file releases the process's POSIX locks on it. */
static void release_closed(int file)
{
    if (this_process->lock_owner.id)
        process_locks_release(file);
    description_release(file);
}

void number_closed_on_host(int fd)
{
    if ((unsigned)fd < TRACKED_END)
        __atomic_or_fetch(&this_process->closed_on_host, 1UL << fd, __ATOMIC_RELAXED);
}

void close_on_host(int fd)
{
    int before = errno;
    number_closed_on_host(fd);
    if (fd >= 0)
        HOST(close)(fd);
    errno = before;
}

/* Passes on the result of a call that duplicates a descriptor. */
static int number_taken(int fd)
{
    if ((unsigned)fd < TRACKED_END)
        __atomic_and_fetch(&this_process->closed_on_host, ~(1UL << fd), __ATOMIC_RELAXED);
    return fd;
}

/* The kernel gave out the lowest free number, so none below it is free either. */
void number_opened_on_host(int fd)
{
    uint64_t higher = fd + 1 < TRACKED_END ? ~0UL << (fd + 1) : 0;
    if (LOAD(this_process->closed_on_host) & ~higher)
        __atomic_and_fetch(&this_process->closed_on_host, higher, __ATOMIC_RELAXED);
}

/* The lowest spare from `lowest` on, or -1. A nested call, as from a signal handler, gets none: the
 * outer call may be changing the spares. */
static inline int find_spare(int lowest)
{
    if (tables_lock_depth != 1 || !this_process->spare_count)
        return -1;
    for (int word = lowest / 64; word < SPARES_END / 64; word++) {
        uint64_t bits = this_process->spares[word];
        if (word == lowest / 64)
            bits &= ~0UL << lowest % 64;
        if (bits)
            return word * 64 + __builtin_ctzl(bits);
    }
    return -1;
}

/* Whether the kernel seems to have a free number in [lowest, end). */
static bool has_free_number(int lowest, int end)
{
    uint64_t closed = LOAD(this_process->closed_on_host);
    if (!closed || lowest >= TRACKED_END)
        return false;
    closed &= ~0UL << lowest;
    return closed && __builtin_ctzl(closed) < end;
}

static int take_spare(int fd)
{
    this_process->spares[fd / 64] &= ~(1UL << fd % 64);
    this_process->spare_count--;
    return fd;
}

static void close_stand_in(int fd)
{
    STORE(this_process->numbers[fd], ON_HOST);
    close_on_host(fd);
}

/* Does not wait for the lock. libsimurghfs opens the pool while it holds locks of its own, for
 * which the holder of the tables' lock may be waiting. */
void numbers_before_host_open(void)
{
    struct tables_lock lock;
    if (!LOAD(this_process->spare_count) ||
        LOAD(this_process->spares_given_to_host) >= MAX_SPARES_GIVEN_TO_HOST ||
        !tables_try_lock(&lock))
        return;
    int spare = find_spare(0);
    if (spare >= 0 && !has_free_number(0, spare)) {
        close_stand_in(take_spare(spare));
        this_process->spares_given_to_host++;
    }
    tables_unlock(lock);
}

/* Passes on a new descriptor of the kernel's, unless its number is beyond the table. */
static int within_table(int fd)
{
    if (fd < MAX_NUMBERS)
        return fd;
    close_on_host(fd);
    return libc_result(-EMFILE);
}

/* Duplicates a blank stand-in if there is one, which is cheaper than making one. */
static int another_blank_stand_in(void)
{
    for (int fd = 0; fd < this_process->numbers_end; fd++)
        if (has_blank_stand_in(fd))
            return HOST(fcntl)(fd, F_DUPFD_CLOEXEC, 0);
    return stand_in_blank();
}

/* Asks the kernel for a number, and takes it unless `spare` is lower. */
static int new_blank_number(int spare)
{
    int fd = within_table(another_blank_stand_in());
    number_opened_on_host(fd);
    if (spare >= 0 && fd > spare)
        close_stand_in(fd);
    if (spare >= 0 && (fd < 0 || fd > spare))
        return take_spare(spare);
    return fd;
}

int number_reserve(void)
{
    struct tables_lock lock = tables_lock();
    int spare = find_spare(0);
    int fd = spare >= 0 && !has_free_number(0, spare) ? take_spare(spare) : new_blank_number(spare);
    if (fd >= 0)
        number_set_entry(fd, RESERVED);
    tables_unlock(lock);
    return fd;
}

static void keep_as_spare(int fd)
{
    struct process_state *process = this_process;
    if (tables_lock_depth != 1 || fd <= STDERR_FILENO || fd >= SPARES_END ||
        process->spare_count == MAX_SPARES) {
        close_stand_in(fd);
        return;
    }
    STORE(process->numbers[fd], SPARE);
    process->spares[fd / 64] |= 1UL << fd % 64;
    process->spare_count++;
}

int number_install(int fd, int file, bool cloexec)
{
    struct tables_lock lock = tables_lock();
    if (file < 0)
        keep_as_spare(fd);
    else
        number_adopt(fd, file, cloexec);
    tables_unlock(lock);
    return file < 0 ? file : fd;
}

/* For a number whose entry was `before` until the kernel's descriptor was replaced or closed. */
static void release_entry(int fd, unsigned before)
{
    if (before & IN_USE)
        release_closed((int)(before % SIMURGH_OPEN_MAX));
    else if (before == SPARE)
        take_spare(fd);
}

void number_forget(int fd)
{
    if (!is_volume_fd(fd))
        return;
    struct tables_lock lock = tables_lock();
    unsigned before = number_entry(fd);
    if (before != RESERVED)
        STORE(this_process->numbers[fd], ON_HOST);
    release_entry(fd, before);
    tables_unlock(lock);
}

EXPORT int close(int fd)
{
    if (!is_volume_fd(fd)) {
        number_closed_on_host(fd);
        return HOST(close)(fd);
    }
    struct tables_lock lock = tables_lock();
    int file = file_of(fd);
    if (file >= 0) {
        if (descriptions[file].sharing == PRIVATE)
            keep_as_spare(fd);
        else
            close_stand_in(fd);
        release_closed(file);
    }
    tables_unlock(lock);
    return file < 0 ? libc_result(-EBADF) : 0;
}

/* A blank stand-in would tell the next program nothing, so it always closes on exec. */
static bool kernel_closes_on_exec(int file, bool cloexec)
{
    return cloexec || (file >= 0 && descriptions[file].sharing == PRIVATE);
}

static int duplicate_locked(int fd, int lowest, bool cloexec)
{
    int file = file_of(fd), spare = lowest < 0 ? -1 : find_spare(lowest), copy;
    if (file < 0 && number_entry(fd) != ON_HOST)
        return libc_result(-EBADF);
    if (spare >= 0 && has_blank_stand_in(fd) && !has_free_number(lowest, spare)) {
        copy = take_spare(spare);
    } else {
        if (spare >= 0)
            close_stand_in(take_spare(spare));
        int command = kernel_closes_on_exec(file, cloexec) ? F_DUPFD_CLOEXEC : F_DUPFD;
        copy = number_taken(HOST(fcntl)(fd, command, lowest));
    }
    if (file >= 0)
        copy = within_table(copy);
    if (file >= 0 && copy >= 0)
        number_adopt(copy, file, cloexec);
    return copy;
}

int number_duplicate(int fd, int lowest, bool cloexec)
{
    if (!is_volume_fd(fd) && !LOAD(this_process->spare_count))
        return number_taken(HOST(fcntl)(fd, cloexec ? F_DUPFD_CLOEXEC : F_DUPFD, lowest));
    struct tables_lock lock = tables_lock();
    int copy = duplicate_locked(fd, lowest, cloexec);
    tables_unlock(lock);
    return copy;
}

int number_set_cloexec(int fd, bool cloexec)
{
    struct tables_lock lock = tables_lock();
    int file = file_of(fd), result = file < 0 ? libc_result(-EBADF) : 0;
    if (file >= 0)
        set_in_use(fd, file, cloexec);
    if (file >= 0 && !has_blank_stand_in(fd))
        result = HOST(fcntl)(fd, F_SETFD, cloexec ? FD_CLOEXEC : 0);
    tables_unlock(lock);
    return result;
}

EXPORT int dup(int fd)
{
    return number_duplicate(fd, 0, false);
}

static int duplicate_to_locked(int fd, int number, int flags)
{
    int file = file_of(fd);
    unsigned before = number_entry(number);
    if (fd == number || flags & ~O_CLOEXEC)
        return libc_result(-EINVAL);
    if ((unsigned)number >= MAX_NUMBERS || (file < 0 && number_entry(fd) != ON_HOST))
        return libc_result(-EBADF);
    if (before == RESERVED)
        return libc_result(-EBUSY);
    if (HOST(dup3)(fd, number, kernel_closes_on_exec(file, flags) ? O_CLOEXEC : 0) < 0)
        return -1;
    /* In one store, so that no other thread finds the number without a file. */
    if (file >= 0)
        number_adopt(number, file, flags);
    else
        number_set_entry(number, ON_HOST);
    release_entry(number, before);
    return number_taken(number);
}

EXPORT int dup3(int fd, int number, int flags)
{
    if (!is_volume_fd(fd) && !is_volume_fd(number))
        return number_taken(HOST(dup3)(fd, number, flags));
    struct tables_lock lock = tables_lock();
    int result = duplicate_to_locked(fd, number, flags);
    tables_unlock(lock);
    return result;
}

EXPORT int dup2(int fd, int number)
{
    if (!is_volume_fd(fd) && !is_volume_fd(number))
        return number_taken(HOST(dup2)(fd, number));
    if (fd == number)
        return file_of(fd) < 0 ? libc_result(-EBADF) : fd;
    return dup3(fd, number, 0);
}

EXPORT int close_range(unsigned first, unsigned last, int flags)
{
    if (!LOAD(this_process->numbers_end) || first > last ||
        flags & ~(CLOSE_RANGE_CLOEXEC | CLOSE_RANGE_UNSHARE))
        return HOST(close_range)(first, last, flags);
    inherit_once();
    struct tables_lock lock = tables_lock();
    for (unsigned fd = first; fd <= last && fd < (unsigned)this_process->numbers_end; fd++) {
        if (flags & CLOSE_RANGE_CLOEXEC) {
            if (file_of((int)fd) >= 0)
                number_set_cloexec((int)fd, true);
        } else if (is_volume_fd((int)fd)) {
            number_forget((int)fd);
            close_on_host((int)fd); /* even if the kernel is too old for close_range */
        }
    }
    for (unsigned fd = first; fd <= last && fd < TRACKED_END && !(flags & CLOSE_RANGE_CLOEXEC);
         fd++)
        number_closed_on_host((int)fd);
    int result = HOST(close_range)(first, last, flags);
    tables_unlock(lock);
    return result;
}

EXPORT void closefrom(int first)
{
    if (close_range(MAX(first, 0), ~0U, 0) != 0)
        HOST(closefrom)(first);
}

/* daemon, login_tty and forkpty replace descriptors 0, 1 and 2 by calls inside the C library. */
static void forget_standard(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        number_forget(fd);
}

EXPORT int daemon(int keeps_directory, int keeps_descriptors)
{
    int result = HOST(daemon)(keeps_directory, keeps_descriptors);
    if (result == 0 && !keeps_directory)
        working_directory_left();
    if (result == 0 && !keeps_descriptors)
        forget_standard();
    return result;
}

EXPORT int login_tty(int fd)
{
    int result = HOST(login_tty)(fd);
    if (result == 0)
        forget_standard();
    return result;
}

EXPORT int forkpty(int *master, char *name, const struct termios *modes, const struct winsize *size)
{
    int child = HOST(forkpty)(master, name, modes, size);
    if (child == 0)
        forget_standard();
    return child;
}

ALSO_NAMED(__close, close);
ALSO_NAMED(__dup2, dup2);
