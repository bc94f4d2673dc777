/* The numbers of our descriptors.
 *
 * Each is held in the kernel by a stand-in, so the kernel never gives it out: an empty, sealed,
 * write-only memfd, on which a call that we do not carry fails. A closed number is kept as a spare
 * for the next open, so that neither costs a system call.
 */
#include "preload.h"

#include <pty.h>
#include <sys/mman.h>
#include <utmp.h>

#define SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)
#define MAX_SPARES 32
#define SPARES_END 1024

uint16_t numbers[MAX_NUMBERS];
int numbers_end;
struct description descriptions[SIMURGH_OPEN_MAX];

static uint64_t spares[SPARES_END / 64];
static int spare_count;
/* Whoever closes a standard descriptor expects the next open to return it. */
static bool standard_closed;
static int last_blank;

int stand_in_new(const char *label)
{
    int fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -1;
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    HOST(fcntl)(fd, F_ADD_SEALS, SEALS);
    int unreadable = HOST(open)(link, O_WRONLY | O_CLOEXEC);
    if (unreadable >= 0) {
        HOST(dup3)(unreadable, fd, O_CLOEXEC);
        HOST(close)(unreadable);
    }
    return fd;
}

/* Whether the number's stand-in says nothing of any file, and so would do for another. */
static bool is_blank(int fd)
{
    return is_ours(fd) && (inner(fd) < 0 || descriptions[inner(fd)].sharing == PRIVATE);
}

static void set_entry(int fd, unsigned entry)
{
    if (fd >= numbers_end)
        numbers_end = fd + 1;
    STORE(numbers[fd], entry);
}

/* Takes a descriptor of the kernel's, or -1. */
static int within_table(int fd)
{
    if (fd < MAX_NUMBERS)
        return fd;
    HOST(close)(fd);
    return answer(-EMFILE);
}

static void unlist_spare(int fd)
{
    spares[fd / 64] &= ~(1UL << fd % 64);
    spare_count--;
}

/* A signal handler leaves the spares to the call that it has interrupted. */
static int take_spare(int lowest)
{
    for (int word = lowest / 64; guard_depth == 1 && spare_count && word < SPARES_END / 64;
         word++) {
        uint64_t bits = spares[word] & (word == lowest / 64 ? ~0UL << lowest % 64 : ~0UL);
        if (bits) {
            int fd = word * 64 + __builtin_ctzl(bits);
            unlist_spare(fd);
            return fd;
        }
    }
    return -1;
}

int number_reserve(void)
{
    GUARDED;
    int fd = standard_closed ? -1 : take_spare(0);
    if (fd < 0) {
        fd = within_table(is_blank(last_blank) ? HOST(fcntl)(last_blank, F_DUPFD_CLOEXEC, 0)
                                               : stand_in_new("simurghfs"));
        if (fd < 0)
            return -1;
        standard_closed = fd < STDERR_FILENO;
        last_blank = fd;
    }
    set_entry(fd, RESERVED);
    return fd;
}

static void give_up(int fd, bool blank)
{
    if (blank && guard_depth == 1 && fd > STDERR_FILENO && fd < SPARES_END &&
        spare_count < MAX_SPARES) {
        STORE(numbers[fd], SPARE);
        spares[fd / 64] |= 1UL << fd % 64;
        spare_count++;
        return;
    }
    STORE(numbers[fd], HOSTS);
    standard_closed |= fd <= STDERR_FILENO;
    HOST(close)(fd);
}

void number_adopt(int fd, int file, bool closes_on_exec)
{
    descriptions[file].numbers++;
    set_entry(fd, IN_USE | (closes_on_exec ? CLOSES_ON_EXEC : 0) | file);
}

int number_install(int fd, int file, bool closes_on_exec)
{
    GUARDED;
    if (file < 0)
        give_up(fd, true);
    else
        number_adopt(fd, file, closes_on_exec);
    return file < 0 ? file : fd;
}

static void release(int file)
{
    struct description *description = &descriptions[file];
    if (process_owner.id)
        locks_release(file);
    if (--description->numbers)
        return;
    if (description->owner.id)
        simurgh_drop_owner(volume, &description->owner);
    STORE(description->sharing, PRIVATE);
    simurgh_close(volume, file);
}

void number_forget(int fd)
{
    GUARDED;
    if (!is_ours(fd) || numbers[fd] == RESERVED)
        return;
    int file = inner(fd);
    STORE(numbers[fd], HOSTS);
    file < 0 ? unlist_spare(fd) : release(file);
}

EXPORT int close(int fd)
{
    if (!is_ours(fd)) {
        if ((unsigned)fd <= STDERR_FILENO)
            STORE(standard_closed, true);
        return HOST(close)(fd);
    }
    GUARDED;
    int file = inner(fd);
    if (file < 0)
        return answer(-EBADF);
    give_up(fd, descriptions[file].sharing == PRIVATE);
    release(file);
    return 0;
}

/* A blank stand-in would tell the next program nothing, so it always closes on exec. */
static bool kernel_closes(int file, bool closes_on_exec)
{
    return closes_on_exec || descriptions[file].sharing == PRIVATE;
}

int number_duplicate(int fd, int lowest, bool closes_on_exec)
{
    GUARDED;
    int file = inner(fd);
    if (file < 0)
        return answer(-EBADF);
    int copy = is_blank(fd) && !standard_closed && lowest >= 0 ? take_spare(lowest) : -1;
    int command = kernel_closes(file, closes_on_exec) ? F_DUPFD_CLOEXEC : F_DUPFD;
    if (copy < 0)
        copy = within_table(HOST(fcntl)(fd, command, lowest));
    if (copy >= 0)
        number_adopt(copy, file, closes_on_exec);
    return copy;
}

int number_set_flags(int fd, bool closes_on_exec)
{
    GUARDED;
    int file = inner(fd);
    if (file < 0)
        return answer(-EBADF);
    set_entry(fd, IN_USE | (closes_on_exec ? CLOSES_ON_EXEC : 0) | file);
    return is_blank(fd) ? 0 : HOST(fcntl)(fd, F_SETFD, closes_on_exec ? FD_CLOEXEC : 0);
}

EXPORT int dup(int fd)
{
    return is_ours(fd) ? number_duplicate(fd, 0, false) : HOST(dup)(fd);
}

EXPORT int dup3(int fd, int number, int flags)
{
    if (!is_ours(fd) && !is_ours(number))
        return HOST(dup3)(fd, number, flags);
    GUARDED;
    int file = is_ours(fd) ? inner(fd) : -1;
    if (fd == number || flags & ~O_CLOEXEC)
        return answer(-EINVAL);
    if ((unsigned)number >= MAX_NUMBERS || (is_ours(fd) && file < 0))
        return answer(-EBADF);
    if (numbers[number] == RESERVED)
        return answer(-EBUSY);
    if (HOST(dup3)(fd, number, file >= 0 && kernel_closes(file, flags) ? O_CLOEXEC : flags) < 0)
        return -1;
    /* In one store, so that no other thread finds the number without a file. */
    unsigned before = numbers[number];
    file >= 0 ? number_adopt(number, file, flags) : set_entry(number, HOSTS);
    if (before & IN_USE)
        release((int)(before % SIMURGH_OPEN_MAX));
    else if (before == SPARE)
        unlist_spare(number);
    return number;
}

EXPORT int dup2(int fd, int number)
{
    if (!is_ours(fd) && !is_ours(number))
        return HOST(dup2)(fd, number);
    if (fd == number)
        return inner(fd) < 0 ? answer(-EBADF) : fd;
    return dup3(fd, number, 0);
}

EXPORT int close_range(unsigned first, unsigned last, int flags)
{
    if (!LOAD(numbers_end) || first > last || flags & ~(CLOSE_RANGE_CLOEXEC | CLOSE_RANGE_UNSHARE))
        return HOST(close_range)(first, last, flags);
    GUARDED;
    for (unsigned fd = first; fd <= last && fd < (unsigned)numbers_end; fd++) {
        if (is_ours((int)fd) && flags & CLOSE_RANGE_CLOEXEC) {
            number_set_flags((int)fd, true);
        } else if (is_ours((int)fd)) {
            number_forget((int)fd);
            HOST(close)((int)fd); /* even if the kernel is too old for the call below */
        }
    }
    standard_closed |= first <= STDERR_FILENO;
    return HOST(close_range)(first, last, flags);
}

EXPORT void closefrom(int first)
{
    if (close_range(first < 0 ? 0 : first, ~0U, 0) != 0)
        HOST(closefrom)(first);
}

/* These three replace the standard descriptors inside the C library. */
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
