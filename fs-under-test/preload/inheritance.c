/* Descriptors through fork and exec.
 *
 * Before either, a description gets a stand-in of its own, whose name says which file it stands
 * for and whose offset is the file's position. From then on the kernel itself shares both, at the
 * price of a system call for each use of the position.
 */
#include "preload.h"

#include <dirent.h>
#include <sched.h>
#include <signal.h>

#define LABEL_START "simurghfs-"
#define STATUS_FLAGS (O_APPEND | O_NONBLOCK)
/* Tells stand-ins and bequests from other descriptors: no program asks for this signal on I/O. */
#define MARK SIGSTKFLT

static uint64_t volume_number(void)
{
    struct stat root = {0};
    simurgh_stat(volume, AT_FDCWD, "/", &root, 0);
    return root.st_dev;
}

int label_write(int file, uint32_t owner, char label[LABEL_BYTES])
{
    struct simurgh_handle handle;
    int error = simurgh_get_handle(volume, file, &handle);
    if (!error)
        snprintf(label, LABEL_BYTES, LABEL_START "%lx-%lx-%lx-%x-%x-", volume_number(),
                 handle.inode, handle.generation, simurgh_get_flags(volume, file), owner);
    return error;
}

int label_open(int dir, const char *link, uint32_t *owner)
{
    enum { VOLUME, INODE, GENERATION, FLAGS, OWNER, FIELDS };
    char target[2 * LABEL_BYTES] = "";
    if (HOST(readlinkat)(dir, link, target, sizeof target - 1) < 0 || !strstr(target, " (deleted)"))
        return -1;
    char *next = strstr(target, LABEL_START);
    if (!next)
        return -1;
    next += strlen(LABEL_START);
    uint64_t fields[FIELDS];
    for (int i = 0; i < FIELDS; i++) {
        fields[i] = strtoul(next, &next, 16);
        if (*next++ != '-')
            return -1;
    }
    mount_once();
    if (!volume || fields[VOLUME] != volume_number())
        return -1;
    *owner = fields[OWNER];
    struct simurgh_handle handle = {fields[INODE], fields[GENERATION]};
    return simurgh_open_handle(volume, handle, (int)fields[FLAGS]);
}

static int put_at(int stand_in, int fd)
{
    return HOST(dup3)(stand_in, fd, numbers[fd] & CLOSES_ON_EXEC ? O_CLOEXEC : 0) < 0 ? -errno : 0;
}

/* It gets an owner now, since either process may be the first to lock it. */
static int begin_sharing(int fd)
{
    int file = inner(fd), flags = simurgh_get_flags(volume, file);
    struct description *description = &descriptions[file];
    char label[LABEL_BYTES];
    int error = flags & O_PATH ? 0 : description_own(file);
    if (!error)
        error = label_write(file, description->owner.id, label);
    if (error)
        return error;
    int stand_in = stand_in_new(label);
    if (stand_in < 0)
        return -errno;
    __atomic_store_n(&description->sharing, BECOMING_SHARED, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&description->movers, __ATOMIC_SEQ_CST))
        sched_yield();
    off_t position = simurgh_lseek(volume, file, 0, SEEK_CUR);
    if (position > 0)
        HOST(lseek)(stand_in, position, SEEK_SET);
    if (flags & STATUS_FLAGS)
        HOST(fcntl)(stand_in, F_SETFL, flags & STATUS_FLAGS);
    HOST(fcntl)(stand_in, F_SETSIG, MARK);
    error = put_at(stand_in, fd);
    HOST(close)(stand_in);
    description->first_number = fd;
    if (error)
        STORE(description->sharing, PRIVATE);
    return error;
}

static enum sharing sharing_at(int fd)
{
    return inner(fd) < 0 ? SHARED : descriptions[inner(fd)].sharing;
}

int descriptions_share(bool all)
{
    GUARDED;
    int error = 0;
    for (int fd = 0; !error && fd < numbers_end; fd++)
        if (sharing_at(fd) == PRIVATE && (all || !(numbers[fd] & CLOSES_ON_EXEC)))
            error = begin_sharing(fd);
    for (int fd = 0; fd < numbers_end; fd++)
        if (sharing_at(fd) == BECOMING_SHARED && descriptions[inner(fd)].first_number != fd)
            put_at(descriptions[inner(fd)].first_number, fd);
    for (int fd = 0; fd < numbers_end; fd++)
        if (sharing_at(fd) == BECOMING_SHARED)
            STORE(descriptions[inner(fd)].sharing, SHARED);
    return error;
}

/* The kernel's fields for the bequest's offset and owner carry the process's own locks. */
int bequest_begin(bool replaces_us, int *bequest)
{
    static struct simurgh_legacy legacies[SIMURGH_OPEN_MAX + 1];
    *bequest = -1;
    if (!volume)
        return 0;
    GUARDED;
    int error = descriptions_share(false);
    size_t count = 0;
    for (int fd = 0; fd < numbers_end && count < SIMURGH_OPEN_MAX; fd++)
        if (inner(fd) >= 0 && !(numbers[fd] & CLOSES_ON_EXEC))
            legacies[count++] =
                (struct simurgh_legacy){inner(fd), descriptions[inner(fd)].owner.id};
    if (error || !count)
        return answer(error);
    uint32_t owner = replaces_us ? process_owner.id : 0;
    legacies[count++] = (struct simurgh_legacy){-1, owner};
    /* Without one, as after dropping privileges, only removed files and locks are lost. */
    int made = simurgh_bequeath(volume, legacies, count);
    if (made < 0)
        return 0;
    *bequest = HOST(fcntl)(made, F_DUPFD, STDERR_FILENO + 1);
    HOST(close)(made);
    if (*bequest < 0)
        return 0;
    HOST(fcntl)(*bequest, F_SETSIG, MARK);
    if (owner) {
        HOST(fcntl)(*bequest, F_SETOWN, getpid());
        HOST(lseek)(*bequest, owner, SEEK_SET);
    }
    return 0;
}

void bequest_end(int bequest)
{
    int error = errno;
    if (bequest >= 0)
        HOST(close)(bequest);
    errno = error;
}

static void inherit_file(int fd, int file, uint32_t owner)
{
    struct description *description = &descriptions[file];
    simurgh_set_flags(volume, file, HOST(fcntl)(fd, F_GETFL));
    description->sharing = SHARED;
    description->owner = (struct simurgh_owner){.id = owner, .pid = -1};
    if (owner && simurgh_hold_owner(volume, &description->owner) != 0)
        description->owner.id = 0;
    number_adopt(fd, file, false);
}

static void accept_bequest(int bequest)
{
    off_t id = HOST(lseek)(bequest, 0, SEEK_CUR);
    struct simurgh_owner owner = {.id = id, .pid = getpid()};
    if (volume && id > 0 && HOST(fcntl)(bequest, F_GETOWN) == owner.pid &&
        simurgh_hold_owner(volume, &owner) == 0) {
        process_owner = owner;
        simurgh_unlock_closed(volume, &process_owner);
    }
    HOST(close)(bequest);
}

/* The number that an entry of /proc/self/fd names, if it has our mark. */
static int marked_number(const struct dirent *entry)
{
    int fd = (int)strtol(entry->d_name, NULL, 10);
    return entry->d_name[0] != '.' && fd < MAX_NUMBERS && !is_ours(fd) &&
                   HOST(fcntl)(fd, F_GETSIG) == MARK
               ? fd
               : -1;
}

void descriptors_inherit(void)
{
    DIR *listing = HOST(opendir)("/proc/self/fd");
    if (!listing)
        return;
    bool has_others = false;
    for (const struct dirent *entry; (entry = HOST(readdir)(listing));) {
        uint32_t owner;
        int fd = marked_number(entry);
        int file = fd < 0 ? -1 : label_open(HOST(dirfd)(listing), entry->d_name, &owner);
        if (file >= 0)
            inherit_file(fd, file, owner);
        has_others |= fd >= 0 && file < 0;
    }
    if (has_others) /* or the listing stays at its end */
        HOST(rewinddir)(listing);
    for (const struct dirent *entry; (entry = HOST(readdir)(listing));) {
        int fd = marked_number(entry);
        if (fd >= 0 && (HOST(fcntl)(fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
            accept_bequest(fd);
    }
    HOST(closedir)(listing);
}
