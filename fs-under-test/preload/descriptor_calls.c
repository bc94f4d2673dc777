/* The calls that take a descriptor. */
#include "preload.h"

#include <stdarg.h>

/* Defines a call that the library has under the same arguments. */
#define ON_DESCRIPTOR(type, name, parameters, ...)                                                 \
    EXPORT type name parameters                                                                    \
    {                                                                                              \
        if (is_ours(fd))                                                                           \
            return answer(simurgh_##name(volume, inner(fd), __VA_ARGS__));                         \
        return HOST(name)(fd, __VA_ARGS__);                                                        \
    }

/* Defines a call that the library has for paths, where an empty one means the descriptor. */
#define ON_INODE(name, function, parameters, ...)                                                  \
    EXPORT int name parameters                                                                     \
    {                                                                                              \
        if (is_ours(fd))                                                                           \
            return answer(function(volume, inner(fd), "", __VA_ARGS__, AT_EMPTY_PATH));            \
        return HOST(name)(fd, __VA_ARGS__);                                                        \
    }

ON_DESCRIPTOR(ssize_t, read, (int fd, void *buffer, size_t size), buffer, size)
ON_DESCRIPTOR(ssize_t, write, (int fd, const void *buffer, size_t size), buffer, size)
ON_DESCRIPTOR(ssize_t, pread, (int fd, void *buffer, size_t size, off_t at), buffer, size, at)
ON_DESCRIPTOR(ssize_t, pwrite, (int fd, const void *from, size_t size, off_t at), from, size, at)
ON_DESCRIPTOR(off_t, lseek, (int fd, off_t offset, int whence), offset, whence)
ON_DESCRIPTOR(int, ftruncate, (int fd, off_t size), size)
ON_DESCRIPTOR(int, fallocate, (int fd, int mode, off_t at, off_t length), mode, at, length)
ON_INODE(fstat, simurgh_stat, (int fd, struct stat *status), status)
ON_INODE(fchmod, simurgh_chmod, (int fd, mode_t mode), mode)
ON_INODE(fchown, simurgh_chown, (int fd, uid_t user, gid_t group), user, group)
ON_INODE(futimens, simurgh_utimens, (int fd, const struct timespec times[2]), times)

EXPORT int close(int fd)
{
    return is_ours(fd) ? answer(simurgh_close(volume, inner(fd))) : HOST(close)(fd);
}

EXPORT int dup(int fd)
{
    if (!is_ours(fd))
        return HOST(dup)(fd);
    int copy = answer(simurgh_dup(volume, inner(fd)));
    return copy < 0 ? copy : FIRST_DESCRIPTOR + copy;
}

/* Everything is durable already. */
static int check_open(int fd)
{
    return answer(simurgh_get_flags(volume, inner(fd))) < 0 ? -1 : 0;
}

EXPORT int fsync(int fd)
{
    return is_ours(fd) ? check_open(fd) : HOST(fsync)(fd);
}

EXPORT int fdatasync(int fd)
{
    return is_ours(fd) ? check_open(fd) : HOST(fdatasync)(fd);
}

EXPORT int posix_fallocate(int fd, off_t offset, off_t length)
{
    return is_ours(fd) ? -simurgh_fallocate(volume, inner(fd), 0, offset, length)
                       : HOST(posix_fallocate)(fd, offset, length);
}

EXPORT int posix_fadvise(int fd, off_t offset, off_t length, int advice)
{
    if (!is_ours(fd))
        return HOST(posix_fadvise)(fd, offset, length, advice);
    return check_open(fd) ? EBADF : 0;
}

EXPORT int fstatvfs(int fd, struct statvfs *status)
{
    if (!is_ours(fd))
        return HOST(fstatvfs)(fd, status);
    return check_open(fd) ? -1 : answer(simurgh_statvfs(volume, status));
}

EXPORT int fcntl(int fd, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    long argument = va_arg(rest, long);
    va_end(rest);
    if (!is_ours(fd))
        return HOST(fcntl)(fd, command, argument);
    switch (command) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
        return dup(fd);
    case F_GETFL:
        return answer(simurgh_get_flags(volume, inner(fd)));
    case F_SETFL:
        return answer(simurgh_set_flags(volume, inner(fd), (int)argument));
    case F_GETFD: /* no descriptor of ours survives exec */
        return check_open(fd) ? -1 : FD_CLOEXEC;
    case F_SETFD:
        return argument & FD_CLOEXEC ? check_open(fd) : answer(-ENOTSUP);
    default:
        return answer(-EINVAL);
    }
}

ALSO_NAMED(pread64, pread);
ALSO_NAMED(pwrite64, pwrite);
ALSO_NAMED(lseek64, lseek);
ALSO_NAMED(ftruncate64, ftruncate);
ALSO_NAMED(fallocate64, fallocate);
ALSO_NAMED(fstat64, fstat);
ALSO_NAMED(posix_fallocate64, posix_fallocate);
ALSO_NAMED(posix_fadvise64, posix_fadvise);
ALSO_NAMED(fstatvfs64, fstatvfs);
ALSO_NAMED(fcntl64, fcntl);
