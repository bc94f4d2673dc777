/* A description is private to its process until the first fork or exec. Then it gets a labelled
 * stand-in, which holds its position and status flags. The kernel passes the stand-in on like any
 * descriptor, and every process that has it maps the same memory. */
#include "inheritance.h"

#include <dirent.h>
#include <signal.h>
#include <sys/syscall.h>

#include "lock_calls.h"
#include "numbers.h"
#include "session.h"
#include "stand_ins.h"
#include "tables_lock.h"

/* Tells a handover from other descriptors: no program asks for this signal on I/O. */
#define HANDOVER_SIGNAL SIGSTKFLT

bool has_inherited_descriptors;

static void put_stand_in(int stand_in, int fd)
{
    HOST(dup3)(stand_in, fd, closes_on_exec(fd) ? O_CLOEXEC : 0);
}

/* The description gets its lock owner now, since either process may be the first to lock it. */
static int begin_sharing(int fd)
{
    int file = file_of(fd);
    struct description *description = &descriptions[file];
    int error = simurgh_get_flags(volume, file) & O_PATH ? 0 : description_hold_owner(file);
    if (error)
        return error;
    int stand_in = stand_in_labelled(file, description->owner.id);
    if (stand_in < 0)
        return -errno;
    put_stand_in(stand_in, fd);
    close_on_host(stand_in);
    description->first_number = fd;
    description->sharing = BECOMING_SHARED;
    return 0;
}

static bool has_sharing(int fd, enum sharing sharing)
{
    return file_of(fd) >= 0 && descriptions[file_of(fd)].sharing == sharing;
}

/* Shares all descriptions, or those with a number that outlasts exec. Returns the last error. */
static int share(bool all)
{
    int error = 0, end = this_process->numbers_end;
    for (int fd = 0; fd < end; fd++) {
        int result =
            has_sharing(fd, PRIVATE) && (all || !closes_on_exec(fd)) ? begin_sharing(fd) : 0;
        error = result ? result : error;
    }
    for (int fd = 0; fd < end; fd++)
        if (has_sharing(fd, BECOMING_SHARED) && descriptions[file_of(fd)].first_number != fd)
            put_stand_in(descriptions[file_of(fd)].first_number, fd);
    for (int fd = 0; fd < end; fd++)
        if (has_sharing(fd, BECOMING_SHARED))
            STORE(descriptions[file_of(fd)].sharing, SHARED);
    return error;
}

void descriptions_share_all(void)
{
    int before = errno;
    share(true);
    errno = before;
}

void descriptions_drop_unshared(void)
{
    for (int fd = 0; fd < this_process->numbers_end; fd++) {
        if (number_entry(fd) == RESERVED) /* by another thread of the parent */
            number_install(fd, -EINTR, false);
        else if (has_sharing(fd, PRIVATE))
            number_forget(fd);
    }
}

/* The handover's offset and F_SETOWN tell the next program the owner and pid of the process's POSIX
 * locks. If none can be made, as after dropping privileges, only removed files and locks are lost.
 */
static int make_handover(uint32_t process_owner)
{
    static struct simurgh_legacy kept[SIMURGH_OPEN_MAX + 1];
    size_t count = 0;
    for (int fd = 0; fd < this_process->numbers_end && count < SIMURGH_OPEN_MAX; fd++)
        if (file_of(fd) >= 0 && !closes_on_exec(fd))
            kept[count++] =
                (struct simurgh_legacy){file_of(fd), descriptions[file_of(fd)].owner.id};
    if (!count)
        return -1;
    kept[count++] = (struct simurgh_legacy){-1, process_owner};
    int made = simurgh_bequeath(volume, kept, count);
    int handover = made < 0 ? -1 : HOST(fcntl)(made, F_DUPFD, STDERR_FILENO + 1);
    close_on_host(made);
    if (handover < 0)
        return -1;
    HOST(fcntl)(handover, F_SETSIG, HANDOVER_SIGNAL);
    if (process_owner) {
        HOST(fcntl)(handover, F_SETOWN, getpid());
        HOST(lseek)(handover, process_owner, SEEK_SET);
    }
    return handover;
}

/* The process's POSIX locks on these files end, but only once exec has succeeded. */
static void note_closing_files(void)
{
    static int closing[SIMURGH_OPEN_MAX];
    size_t count = 0;
    for (int fd = 0; fd < this_process->numbers_end && count < SIMURGH_OPEN_MAX; fd++)
        if (file_of(fd) >= 0 && closes_on_exec(fd))
            closing[count++] = file_of(fd);
    simurgh_note_closing(volume, &this_process->lock_owner, closing, count);
}

int handover_begin(bool replaces_us, int *handover)
{
    *handover = -1;
    inherit_once();
    if (!volume)
        return 0;
    struct tables_lock lock = tables_lock();
    int error = share(false);
    if (replaces_us && this_process->lock_owner.id)
        note_closing_files();
    if (!error)
        *handover = make_handover(replaces_us ? this_process->lock_owner.id : 0);
    tables_unlock(lock);
    return libc_result(error);
}

/* An O_PATH descriptor, as a stand-in is, gives EBADF to F_GETSIG. */
static void mark_if_inherited(int fd)
{
    long signal = bare_system_call(SYS_fcntl, fd, F_GETSIG, 0, 0, 0, 0);
    if (fd < MAX_NUMBERS && (signal < 0 || signal == HANDOVER_SIGNAL)) {
        number_set_entry(fd, INHERITED);
        has_inherited_descriptors = true;
    }
}

static int parse_number(const char *digits)
{
    int number = 0;
    for (; *digits; digits++)
        number = number * 10 + (*digits - '0');
    return number;
}

void inherited_descriptors_find(void)
{
    static bool done;
    if (done)
        return;
    done = true;
    _Alignas(struct dirent64) char entries[PAGE_BYTES];
    long dir = bare_system_call(SYS_open, (long)"/proc/self/fd", O_RDONLY | O_CLOEXEC, 0, 0, 0, 0),
         size;
    while ((size = bare_system_call(SYS_getdents64, dir, (long)entries, sizeof entries, 0, 0, 0)) >
           0) {
        for (const char *next = entries; next < entries + size;) {
            const struct dirent64 *entry = (const struct dirent64 *)next;
            /* NOLINTNEXTLINE(clang-analyzer-core.*): the system call has filled the entries. */
            if (entry->d_name[0] != '.' && parse_number(entry->d_name) != dir)
                mark_if_inherited(parse_number(entry->d_name));
            next += entry->d_reclen;
        }
    }
    bare_system_call(SYS_close, dir, 0, 0, 0, 0, 0);
}

/* The file of a lower number that has the same description, or -1. */
static int find_duplicate(int fd, uint32_t owner)
{
    for (int lower = 0; owner && lower < fd; lower++)
        if (file_of(lower) >= 0 && descriptions[file_of(lower)].owner.id == owner)
            return file_of(lower);
    return -1;
}

static int open_description(int fd, const struct label *label)
{
    int file = simurgh_open_handle(volume, label->handle, label->flags);
    if (file < 0)
        return -1;
    if (!stand_in_join(fd, file)) {
        simurgh_close(volume, file);
        return -1;
    }
    struct description *description = &descriptions[file];
    description->sharing = SHARED;
    description->owner = (struct simurgh_owner){.id = label->owner, .pid = -1};
    if (label->owner && simurgh_hold_owner(volume, &description->owner) != 0)
        description->owner.id = 0;
    return file;
}

static void inherit_if_stand_in(int fd)
{
    char link[FD_LINK_BYTES];
    struct label label;
    fd_link(fd, link);
    if (!label_read(link, &label))
        return;
    int file = find_duplicate(fd, label.owner);
    if (file < 0)
        file = open_description(fd, &label);
    if (file >= 0)
        number_adopt(fd, file, false);
}

static void accept_handover(int handover)
{
    off_t id = HOST(lseek)(handover, 0, SEEK_CUR);
    struct simurgh_owner owner = {.id = id, .pid = getpid()};
    if (volume && id > 0 && HOST(fcntl)(handover, F_GETOWN) == owner.pid &&
        simurgh_hold_owner(volume, &owner) == 0) {
        this_process->lock_owner = owner;
        simurgh_unlock_closed(volume, &owner);
    }
    close_on_host(handover);
}

/* The handovers come last: they keep the files alive until this process has opened them. */
void inherited_descriptors_open(void)
{
    inherited_descriptors_find();
    for (int fd = 0; fd < this_process->numbers_end; fd++)
        if (number_entry(fd) == INHERITED)
            inherit_if_stand_in(fd);
    for (int fd = 0; fd < this_process->numbers_end; fd++) {
        if (number_entry(fd) != INHERITED)
            continue;
        number_set_entry(fd, ON_HOST);
        if (HOST(fcntl)(fd, F_GETSIG) == HANDOVER_SIGNAL)
            accept_handover(fd);
    }
}
