/* The calls that take a descriptor and move no data. */
#include "numbers.h"

#include <stdarg.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "lock_calls.h"
#include "process_settings.h"
#include "session.h"
#include "tables_lock.h"

static int check_open(int fd)
{
    return file_of(fd) < 0 ? libc_result(-EBADF) : 0;
}

/* O_PATH opens a file only to name it. */
static int check_usable(int fd)
{
    int flags = simurgh_get_flags(volume, file_of(fd));
    return flags < 0 || flags & O_PATH ? libc_result(-EBADF) : 0;
}

EXPORT int fstat(int fd, struct stat *status)
{
    if (!is_volume_fd(fd))
        return HOST(fstat)(fd, status);
    if (is_bad_address(status))
        return libc_result(-EFAULT);
    return check_open(fd) ? -1 : VOLUME_CALL(simurgh_stat, file_of(fd), "", status, AT_EMPTY_PATH);
}

EXPORT int fchmod(int fd, mode_t mode)
{
    if (!is_volume_fd(fd))
        return HOST(fchmod)(fd, mode);
    return check_usable(fd) ? -1 : VOLUME_CALL(simurgh_chmod, file_of(fd), "", mode, AT_EMPTY_PATH);
}

EXPORT int fchown(int fd, uid_t user, gid_t group)
{
    if (!is_volume_fd(fd))
        return HOST(fchown)(fd, user, group);
    return check_usable(fd)
               ? -1
               : VOLUME_CALL(simurgh_chown, file_of(fd), "", user, group, AT_EMPTY_PATH);
}

EXPORT int futimens(int fd, const struct timespec times[2])
{
    if (!is_volume_fd(fd))
        return HOST(futimens)(fd, times);
    if (is_bad_unless_null(times))
        return libc_result(-EFAULT);
    return check_usable(fd) ? -1
                            : VOLUME_CALL(simurgh_utimens, file_of(fd), "", times, AT_EMPTY_PATH);
}

EXPORT int ftruncate(int fd, off_t size)
{
    return is_volume_fd(fd) ? size_limit_check(VOLUME_CALL(simurgh_ftruncate, file_of(fd), size))
                            : HOST(ftruncate)(fd, size);
}

EXPORT int fallocate(int fd, int mode, off_t offset, off_t length)
{
    return is_volume_fd(fd)
               ? size_limit_check(VOLUME_CALL(simurgh_fallocate, file_of(fd), mode, offset, length))
               : HOST(fallocate)(fd, mode, offset, length);
}

EXPORT int posix_fallocate(int fd, off_t offset, off_t length)
{
    if (!is_volume_fd(fd))
        return HOST(posix_fallocate)(fd, offset, length);
    int before = errno, error = fallocate(fd, 0, offset, length) ? errno : 0;
    errno = before;
    return error;
}

/* Every call is durable when it returns, so only stores through mappings are left to sync. */
EXPORT int fsync(int fd)
{
    return is_volume_fd(fd) ? VOLUME_CALL(simurgh_sync, file_of(fd), 0, 0) : HOST(fsync)(fd);
}

EXPORT int fdatasync(int fd)
{
    return is_volume_fd(fd) ? fsync(fd) : HOST(fdatasync)(fd);
}

EXPORT int syncfs(int fd)
{
    if (!is_volume_fd(fd))
        return HOST(syncfs)(fd);
    return check_usable(fd) ? -1 : libc_result(simurgh_sync_volume(volume));
}

EXPORT void sync(void)
{
    if (is_configured())
        mount_once();
    if (volume)
        simurgh_sync_volume(volume);
    HOST(sync)();
}

EXPORT int sync_file_range(int fd, off_t offset, off_t length, unsigned flags)
{
    if (!is_volume_fd(fd))
        return HOST(sync_file_range)(fd, offset, length, flags);
    return offset < 0 || length < 0 ? libc_result(-EINVAL)
                                    : VOLUME_CALL(simurgh_sync, file_of(fd), offset, length);
}

EXPORT int posix_fadvise(int fd, off_t offset, off_t length, int advice)
{
    if (!is_volume_fd(fd))
        return HOST(posix_fadvise)(fd, offset, length, advice);
    int flags = simurgh_get_flags(volume, file_of(fd));
    if (flags < 0 || flags & O_PATH)
        return EBADF;
    return length < 0 || advice < POSIX_FADV_NORMAL || advice > POSIX_FADV_NOREUSE ? EINVAL : 0;
}

EXPORT ssize_t readahead(int fd, off_t offset, size_t length)
{
    return is_volume_fd(fd) ? check_usable(fd) : HOST(readahead)(fd, offset, length);
}

/* Under the lock, so that the flags are not being copied into a stand-in meanwhile. */
static int set_status_flags(int fd, int flags)
{
    struct tables_lock lock = tables_lock();
    int result = VOLUME_CALL(simurgh_set_flags, file_of(fd), flags);
    tables_unlock(lock);
    return result;
}

/* The C library's own ioctl on a stand-in would give EBADF, which programs take for a closed one.
 */
EXPORT int tcgetattr(int fd, struct termios *modes)
{
    if (!is_volume_fd(fd))
        return HOST(tcgetattr)(fd, modes);
    return check_usable(fd) ? -1 : libc_result(-ENOTTY);
}

EXPORT int isatty(int fd)
{
    struct termios modes;
    return is_volume_fd(fd) ? tcgetattr(fd, &modes) == 0 : HOST(isatty)(fd);
}

static int count_unread(int fd, int *count)
{
    struct stat status;
    off_t position = lseek(fd, 0, SEEK_CUR);
    if (position < 0 || fstat(fd, &status) != 0)
        return -1;
    if (!S_ISREG(status.st_mode))
        return libc_result(-ENOTTY);
    *count = (int)MIN(status.st_size - position, INT_MAX);
    return 0;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (!is_volume_fd(fd))
        return HOST(ioctl)(fd, request, argument);
    if (check_usable(fd) != 0)
        return -1;
    if ((request == FIONBIO || request == FIONREAD) && is_bad_address(argument))
        return libc_result(-EFAULT);
    int blocking = simurgh_get_flags(volume, file_of(fd)) & ~O_NONBLOCK;
    switch (request) {
    case FIOCLEX:
    case FIONCLEX:
        return number_set_cloexec(fd, request == FIOCLEX);
    case FIONBIO:
        return set_status_flags(fd, blocking | (*(int *)argument ? O_NONBLOCK : 0));
    case FIONREAD:
        return count_unread(fd, argument);
    default:
        return libc_result(-ENOTTY);
    }
}

EXPORT int fcntl(int fd, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    long argument = va_arg(rest, long);
    va_end(rest);
    if (command == F_DUPFD || command == F_DUPFD_CLOEXEC)
        return number_duplicate(fd, (int)argument, command == F_DUPFD_CLOEXEC);
    if (!is_volume_fd(fd))
        return HOST(fcntl)(fd, command, argument);
    if (check_open(fd) != 0)
        return -1;
    switch (command) {
    case F_GETFD:
        return closes_on_exec(fd) ? FD_CLOEXEC : 0;
    case F_SETFD:
        return number_set_cloexec(fd, argument & FD_CLOEXEC);
    case F_GETFL:
        return VOLUME_CALL(simurgh_get_flags, file_of(fd));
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
        return libc_result(-EINVAL);
    }
}

ALSO_NAMED(ftruncate64, ftruncate);
ALSO_NAMED(fallocate64, fallocate);
ALSO_NAMED(fstat64, fstat);
ALSO_NAMED(posix_fallocate64, posix_fallocate);
ALSO_NAMED(posix_fadvise64, posix_fadvise);
ALSO_NAMED(fcntl64, fcntl);
ALSO_NAMED(__fcntl, fcntl);
