/* The calls that take a descriptor. */
#include "preload.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

/* Defines a call that the library has under the same arguments. */
#define ON_DESCRIPTOR(type, name, parameters, ...)                                                 \
    EXPORT type name parameters                                                                    \
    {                                                                                              \
        if (is_ours(fd))                                                                           \
            return answer(simurgh_##name(volume, inner(fd), __VA_ARGS__));                         \
        return HOST(name)(fd, __VA_ARGS__);                                                        \
    }

/* The same for a call that uses the position, which the kernel keeps for an alias. */
#define AT_POSITION(type, name, on_alias, parameters, ...)                                         \
    EXPORT type name parameters                                                                    \
    {                                                                                              \
        if (!is_ours(fd))                                                                          \
            return HOST(name)(fd, __VA_ARGS__);                                                    \
        return is_alias(fd) ? on_alias(fd, __VA_ARGS__)                                            \
                            : answer(simurgh_##name(volume, inner(fd), __VA_ARGS__));              \
    }

AT_POSITION(ssize_t, read, alias_read, (int fd, void *buffer, size_t size), buffer, size)
AT_POSITION(ssize_t, write, alias_write, (int fd, const void *from, size_t size), from, size)
AT_POSITION(off_t, lseek, alias_seek, (int fd, off_t offset, int whence), offset, whence)
static int check_open(int fd)
{
    return answer(simurgh_get_flags(volume, inner(fd))) < 0 ? -1 : 0;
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

ON_DESCRIPTOR(ssize_t, pread, (int fd, void *buffer, size_t size, off_t at), buffer, size, at)
ON_DESCRIPTOR(ssize_t, pwrite, (int fd, const void *from, size_t size, off_t at), from, size, at)
ON_DESCRIPTOR(int, ftruncate, (int fd, off_t size), size)
ON_DESCRIPTOR(int, fallocate, (int fd, int mode, off_t at, off_t length), mode, at, length)
ON_INODE(fstat, check_open, simurgh_stat, (int fd, struct stat *status), status)
ON_INODE(fchmod, check_usable, simurgh_chmod, (int fd, mode_t mode), mode)
ON_INODE(fchown, check_usable, simurgh_chown, (int fd, uid_t user, gid_t group), user, group)
ON_INODE(futimens, check_usable, simurgh_utimens, (int fd, const struct timespec times[2]), times)

EXPORT int close(int fd)
{
    if (is_alias(fd) || !is_ours(fd)) {
        alias_forget(fd);
        return HOST(close)(fd);
    }
    if (fd == last_aliased)
        last_aliased = 0;
    return answer(simurgh_close(volume, inner(fd)));
}

/* The buffers are joined, so that the call is as atomic as a plain one. */
static ssize_t transfer_vector(int fd, const struct iovec *parts, int count, bool writes)
{
    ssize_t total = 0;
    bool valid = count >= 0 && count <= UIO_MAXIOV;
    for (int i = 0; valid && i < count; i++)
        valid = !__builtin_add_overflow(total, parts[i].iov_len, &total);
    char *joined = valid ? malloc((size_t)total + 1) : NULL;
    if (!joined)
        return answer(valid ? -ENOMEM : -EINVAL);
    ssize_t size = writes ? total : read(fd, joined, total);
    for (ssize_t done = 0, part; done < size; done += part, parts++) {
        part = (ssize_t)parts->iov_len < size - done ? (ssize_t)parts->iov_len : size - done;
        if (part)
            writes ? memcpy(joined + done, parts->iov_base, part)
                   : memcpy(parts->iov_base, joined + done, part);
    }
    if (writes)
        size = write(fd, joined, total);
    free(joined);
    return size;
}

EXPORT ssize_t readv(int fd, const struct iovec *parts, int count)
{
    return is_ours(fd) ? transfer_vector(fd, parts, count, false) : HOST(readv)(fd, parts, count);
}

EXPORT ssize_t writev(int fd, const struct iovec *parts, int count)
{
    return is_ours(fd) ? transfer_vector(fd, parts, count, true) : HOST(writev)(fd, parts, count);
}

/* What _FORTIFY_SOURCE turns read and pread into. */
EXPORT ssize_t __read_chk(int fd, void *buffer, size_t size, size_t room)
{
    return size <= room ? read(fd, buffer, size) : HOST(__read_chk)(fd, buffer, size, room);
}

EXPORT ssize_t __pread_chk(int fd, void *buffer, size_t size, off_t at, size_t room)
{
    return size <= room ? pread(fd, buffer, size, at)
                        : HOST(__pread_chk)(fd, buffer, size, at, room);
}

/* The errors on which programs fall back to read and write. */
EXPORT ssize_t copy_file_range(int from, off_t *from_at, int to, off_t *to_at, size_t size,
                               unsigned flags)
{
    if (is_ours(from) || is_ours(to))
        return answer(-EXDEV);
    return HOST(copy_file_range)(from, from_at, to, to_at, size, flags);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (!is_ours(fd) || (is_alias(fd) && (request == FIOCLEX || request == FIONCLEX)))
        return HOST(ioctl)(fd, request, argument);
    return request == FIOCLEX ? 0 : answer(-ENOTTY);
}

EXPORT int dup(int fd)
{
    if (!is_ours(fd))
        return HOST(dup)(fd);
    if (is_alias(fd))
        return alias_copied(fd, HOST(dup)(fd));
    int copy = answer(simurgh_dup(volume, inner(fd)));
    return copy < 0 ? copy : FIRST_DESCRIPTOR + copy;
}

/* Everything is durable already. */
EXPORT int fsync(int fd)
{
    return is_ours(fd) ? check_usable(fd) : HOST(fsync)(fd);
}

EXPORT int fdatasync(int fd)
{
    return is_ours(fd) ? check_usable(fd) : HOST(fdatasync)(fd);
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
    return check_usable(fd) ? EBADF : 0;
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
    if (!is_ours(fd) || (is_alias(fd) && (command == F_GETFD || command == F_SETFD)))
        return HOST(fcntl)(fd, command, argument);
    switch (command) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
        return is_alias(fd) ? alias_copied(fd, HOST(fcntl)(fd, command, argument)) : dup(fd);
    case F_GETFL:
        return answer(simurgh_get_flags(volume, inner(fd)));
    case F_SETFL:
        return answer(simurgh_set_flags(volume, inner(fd), (int)argument));
    case F_GETFD: /* only an alias survives exec */
        return check_open(fd) ? -1 : FD_CLOEXEC;
    case F_SETFD:
        return argument & FD_CLOEXEC ? check_open(fd) : answer(-ENOTSUP);
    default:
        return answer(-EINVAL);
    }
}

ALSO_NAMED(pread64, pread);
ALSO_NAMED(__pread64_chk, __pread_chk);
ALSO_NAMED(pwrite64, pwrite);
ALSO_NAMED(lseek64, lseek);
ALSO_NAMED(ftruncate64, ftruncate);
ALSO_NAMED(fallocate64, fallocate);
ALSO_NAMED(fstat64, fstat);
ALSO_NAMED(posix_fallocate64, posix_fallocate);
ALSO_NAMED(posix_fadvise64, posix_fadvise);
ALSO_NAMED(fstatvfs64, fstatvfs);
ALSO_NAMED(fcntl64, fcntl);
