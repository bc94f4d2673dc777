/* The calls that take a descriptor and move no data. */
#include "preload.h"

#include <stdarg.h>
#include <sys/ioctl.h>

static int check_open(int fd)
{
    return inner(fd) < 0 ? answer(-EBADF) : 0;
}

/* O_PATH opens a file only to name it. */
static int check_usable(int fd)
{
    int flags = simurgh_get_flags(volume, inner(fd));
    return flags < 0 || flags & O_PATH ? answer(-EBADF) : 0;
}

/* Defines a call that the library has for paths, where an empty one means the descriptor. */
#define ON_INODE(name, check, function, parameters, ...)                                           \
    EXPORT int name parameters                                                                     \
    {                                                                                              \
        if (!is_ours(fd))                                                                          \
            return HOST(name)(fd, __VA_ARGS__);                                                    \
        return check(fd) ? -1                                                                      \
                         : answer(function(volume, inner(fd), "", __VA_ARGS__, AT_EMPTY_PATH));    \
    }

ON_INODE(fstat, check_open, simurgh_stat, (int fd, struct stat *status), status)
ON_INODE(fchmod, check_usable, simurgh_chmod, (int fd, mode_t mode), mode)
ON_INODE(fchown, check_usable, simurgh_chown, (int fd, uid_t user, gid_t group), user, group)
ON_INODE(futimens, check_usable, simurgh_utimens, (int fd, const struct timespec times[2]), times)

EXPORT int ftruncate(int fd, off_t size)
{
    return is_ours(fd) ? CARRY(simurgh_ftruncate, inner(fd), size) : HOST(ftruncate)(fd, size);
}

EXPORT int fallocate(int fd, int mode, off_t offset, off_t length)
{
    return is_ours(fd) ? CARRY(simurgh_fallocate, inner(fd), mode, offset, length)
                       : HOST(fallocate)(fd, mode, offset, length);
}

EXPORT int posix_fallocate(int fd, off_t offset, off_t length)
{
    return is_ours(fd) ? -simurgh_fallocate(volume, inner(fd), 0, offset, length)
                       : HOST(posix_fallocate)(fd, offset, length);
}

/* All is durable already, but for stores through mappings. */
EXPORT int fsync(int fd)
{
    return is_ours(fd) ? CARRY(simurgh_sync, inner(fd), 0, 0) : HOST(fsync)(fd);
}

EXPORT int fdatasync(int fd)
{
    return is_ours(fd) ? fsync(fd) : HOST(fdatasync)(fd);
}

EXPORT int syncfs(int fd)
{
    return is_ours(fd) ? fsync(fd) : HOST(syncfs)(fd);
}

EXPORT int sync_file_range(int fd, off_t offset, off_t length, unsigned flags)
{
    if (!is_ours(fd))
        return HOST(sync_file_range)(fd, offset, length, flags);
    return offset < 0 || length < 0 ? answer(-EINVAL)
                                    : CARRY(simurgh_sync, inner(fd), offset, length);
}

EXPORT int posix_fadvise(int fd, off_t offset, off_t length, int advice)
{
    if (!is_ours(fd))
        return HOST(posix_fadvise)(fd, offset, length, advice);
    return check_usable(fd) ? EBADF : 0;
}

EXPORT ssize_t readahead(int fd, off_t offset, size_t length)
{
    return is_ours(fd) ? check_usable(fd) : HOST(readahead)(fd, offset, length);
}

static int set_status_flags(int fd, int flags)
{
    GUARDED;
    if (CARRY(simurgh_set_flags, inner(fd), flags) != 0)
        return -1;
    bool shared = descriptions[inner(fd)].sharing == SHARED;
    return shared ? HOST(fcntl)(fd, F_SETFL, flags & (O_APPEND | O_NONBLOCK)) : 0;
}

static int count_unread(int fd, int *count)
{
    struct stat status;
    off_t position = lseek(fd, 0, SEEK_CUR);
    if (position < 0 || fstat(fd, &status) != 0)
        return -1;
    if (!S_ISREG(status.st_mode))
        return answer(-ENOTTY);
    *count = (int)MIN(status.st_size - position, INT_MAX);
    return 0;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (!is_ours(fd))
        return HOST(ioctl)(fd, request, argument);
    if (check_usable(fd) != 0)
        return -1;
    int blocking = simurgh_get_flags(volume, inner(fd)) & ~O_NONBLOCK;
    switch (request) {
    case FIOCLEX:
    case FIONCLEX:
        return number_set_flags(fd, request == FIOCLEX);
    case FIONBIO:
        return set_status_flags(fd, blocking | (*(int *)argument ? O_NONBLOCK : 0));
    case FIONREAD:
        return count_unread(fd, argument);
    default:
        return answer(-ENOTTY);
    }
}

EXPORT int fcntl(int fd, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    long argument = va_arg(rest, long);
    va_end(rest);
    if (!is_ours(fd))
        return HOST(fcntl)(fd, command, argument);
    if (check_open(fd) != 0)
        return -1;
    switch (command) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
        return number_duplicate(fd, (int)argument, command == F_DUPFD_CLOEXEC);
    case F_GETFD:
        return LOAD(numbers[fd]) & CLOSES_ON_EXEC ? FD_CLOEXEC : 0;
    case F_SETFD:
        return number_set_flags(fd, argument & FD_CLOEXEC);
    case F_GETFL:
        return CARRY(simurgh_get_flags, inner(fd));
    case F_SETFL:
        return set_status_flags(fd, (int)argument);
    case F_GETLK:
    case F_SETLK:
    case F_SETLKW:
    case F_OFD_GETLK:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
        return lock_range(fd, command, (struct flock *)argument);
    default:
        return answer(-EINVAL);
    }
}

ALSO_NAMED(ftruncate64, ftruncate);
ALSO_NAMED(fallocate64, fallocate);
ALSO_NAMED(fstat64, fstat);
ALSO_NAMED(posix_fallocate64, posix_fallocate);
ALSO_NAMED(posix_fadvise64, posix_fadvise);
ALSO_NAMED(fcntl64, fcntl);
ALSO_NAMED(__fcntl, fcntl);
