/* The calls that take a path. Each plain one is its *at form. */
#include "numbers.h"

#include <stdarg.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <utime.h>

#include "process_settings.h"
#include "routes.h"

/* Opens the file of a descriptor, as /dev/stdout does, with a new description. */
static int open_again(int file, int flags)
{
    int access = flags & O_ACCMODE;
    int needed = (access != O_WRONLY ? R_OK : 0) | (access != O_RDONLY ? W_OK : 0);
    struct simurgh_handle handle;
    struct stat status;
    if (flags & O_CREAT && flags & O_EXCL)
        return -EEXIST;
    int error = simurgh_stat(volume, file, "", &status, AT_EMPTY_PATH);
    if (!error && S_ISDIR(status.st_mode))
        return simurgh_open(volume, file, ".", flags, 0);
    if (!error)
        error = flags & O_DIRECTORY ? -ENOTDIR : simurgh_get_handle(volume, file, &handle);
    if (!error && !(flags & O_PATH))
        error = simurgh_access(volume, file, "", needed, AT_EMPTY_PATH);
    int copy = error ? error : simurgh_open_handle(volume, handle, flags);
    error = copy >= 0 && flags & O_TRUNC && needed & W_OK ? simurgh_ftruncate(volume, copy, 0) : 0;
    if (error)
        simurgh_close(volume, copy);
    return error ? error : copy;
}

/* Reserves the number first, so that EMFILE leaves no new file behind. */
static int open_in_volume(const struct route *to, int flags, mode_t mode)
{
    int fd = volume ? number_reserve() : libc_result(-EIO);
    if (fd < 0)
        return -1;
    int file = to->flags ? open_again(to->dir, flags)
                         : simurgh_open(volume, to->dir, to->path, flags, mode);
    return libc_result(number_install(fd, file, flags & O_CLOEXEC));
}

static int open_on_host(const struct route *to, int flags, mode_t mode)
{
    numbers_before_host_open();
    int fd = HOST(openat)(to->dir, to->path, flags, mode);
    number_opened_on_host(fd);
    if (!route_reached_stand_in(fd))
        return fd;
    close_on_host(fd);
    return -1;
}

static int open_at(int dir, const char *path, int flags, va_list rest)
{
    bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
    enum ending ending = flags & O_CREAT ? (flags & (O_EXCL | O_NOFOLLOW) ? CHANGES : CREATES)
                                         : (flags & O_NOFOLLOW ? EXAMINES : FOLLOWS);
    struct route to;
    int result;
    route_start(&to, dir, path, ending);
    do
        result = to.in_volume ? open_in_volume(&to, flags, mode) : open_on_host(&to, flags, mode);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int openat(int dir, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int fd = open_at(dir, path, flags, rest);
    va_end(rest);
    return fd;
}

EXPORT int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int fd = open_at(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return fd;
}

EXPORT int __open_2(const char *path, int flags)
{
    return open(path, flags, 0);
}

EXPORT int __openat_2(int dir, const char *path, int flags)
{
    return openat(dir, path, flags, 0);
}

EXPORT int creat(const char *path, mode_t mode)
{
    return open(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}

EXPORT int mkdirat(int dir, const char *path, mode_t mode)
{
    struct route to;
    int result;
    route_start(&to, dir, path, CHANGES);
    do
        result = to.in_volume ? VOLUME_CALL(simurgh_mkdir, to.dir, to.path, mode)
                              : HOST(mkdirat)(to.dir, to.path, mode);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int mkdir(const char *path, mode_t mode)
{
    return mkdirat(AT_FDCWD, path, mode);
}

EXPORT int unlinkat(int dir, const char *path, int flags)
{
    struct route to;
    int result;
    route_start(&to, dir, path, CHANGES);
    do
        result = to.in_volume ? VOLUME_CALL(simurgh_unlink, to.dir, to.path, flags)
                              : HOST(unlinkat)(to.dir, to.path, flags);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int unlink(const char *path)
{
    return unlinkat(AT_FDCWD, path, 0);
}

EXPORT int rmdir(const char *path)
{
    return unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}

EXPORT int remove(const char *path)
{
    int result = unlink(path);
    return result != 0 && errno == EISDIR ? rmdir(path) : result;
}

/* As route_again, for a call with two paths. Its errno does not say which of them crosses. */
static bool route_both_again(struct route *from, struct route *to, bool failed)
{
    int error = errno;
    if (!failed)
        return route_again(from, false);
    if (error != EXDEV && (error != ENOENT || to->in_volume))
        return false;
    errno = from->in_volume ? EXDEV : ENOENT;
    bool changed = route_again(from, true);
    errno = to->in_volume ? EXDEV : ENOENT;
    changed |= route_again(to, true);
    errno = error;
    return changed;
}

/* One path is in the volume and the other is not. */
static int refuse_crossing(const char *path, const char *new_path)
{
    return libc_result(is_bad_address(path) || is_bad_address(new_path) ? -EFAULT : -EXDEV);
}

EXPORT int renameat2(int dir, const char *path, int new_dir, const char *new_path, unsigned flags)
{
    struct route from, to;
    int result;
    route_start(&from, dir, path, CHANGES);
    route_start(&to, new_dir, new_path, CHANGES);
    do {
        if (from.in_volume != to.in_volume)
            result = refuse_crossing(path, new_path);
        else if (to.in_volume)
            result = VOLUME_CALL(simurgh_rename, from.dir, from.path, to.dir, to.path, flags);
        else
            result = HOST(renameat2)(from.dir, from.path, to.dir, to.path, flags);
    } while (route_both_again(&from, &to, result < 0));
    return result;
}

EXPORT int renameat(int dir, const char *path, int new_dir, const char *new_path)
{
    return renameat2(dir, path, new_dir, new_path, 0);
}

EXPORT int rename(const char *path, const char *new_path)
{
    return renameat2(AT_FDCWD, path, AT_FDCWD, new_path, 0);
}

EXPORT int linkat(int dir, const char *path, int new_dir, const char *new_path, int flags)
{
    struct route from, to;
    int result;
    route_start(&from, dir, path, flags & AT_SYMLINK_FOLLOW ? FOLLOWS : EXAMINES);
    route_start(&to, new_dir, new_path, CHANGES);
    do {
        if (from.in_volume != to.in_volume)
            result = refuse_crossing(path, new_path);
        else if (to.in_volume)
            result = VOLUME_CALL(simurgh_link, from.dir, from.path, to.dir, to.path, flags);
        else
            result = HOST(linkat)(from.dir, from.path, to.dir, to.path, flags);
    } while (route_both_again(&from, &to, result < 0));
    return result;
}

EXPORT int link(const char *path, const char *new_path)
{
    return linkat(AT_FDCWD, path, AT_FDCWD, new_path, 0);
}

EXPORT int symlinkat(const char *target, int dir, const char *path)
{
    if (is_bad_address(target))
        return libc_result(-EFAULT);
    struct route to;
    int result;
    route_start(&to, dir, path, CHANGES);
    do
        result = to.in_volume ? VOLUME_CALL(simurgh_symlink, target, to.dir, to.path)
                              : HOST(symlinkat)(target, to.dir, to.path);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int symlink(const char *target, const char *path)
{
    return symlinkat(target, AT_FDCWD, path);
}

static ssize_t readlink_in_volume(const struct route *to, char *buffer, size_t size)
{
    if (size && is_bad_address(buffer))
        return libc_result(-EFAULT);
    return VOLUME_CALL(simurgh_readlink, to->dir, to->path, buffer, size);
}

/* A link in /proc to a directory of the volume shows that directory's path, and not its stand-in.
 */
static ssize_t readlink_on_host(const struct route *to, char *buffer, size_t size)
{
    char real[PATH_MAX];
    ssize_t length = HOST(readlinkat)(to->dir, to->path, buffer, size);
    if (length < 0 || !volume || strncmp(to->path, "/proc/", strlen("/proc/")) != 0 ||
        !is_in_volume(to->dir, to->path, FOLLOWS) || !realpath(to->path, real))
        return length;
    length = (ssize_t)MIN(strlen(real), size);
    memcpy(buffer, real, length);
    return length;
}

EXPORT ssize_t readlinkat(int dir, const char *path, char *buffer, size_t size)
{
    struct route to;
    ssize_t result;
    route_start(&to, dir, path, EXAMINES);
    do
        result = to.in_volume ? readlink_in_volume(&to, buffer, size)
                              : readlink_on_host(&to, buffer, size);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT ssize_t readlink(const char *path, char *buffer, size_t size)
{
    return readlinkat(AT_FDCWD, path, buffer, size);
}

EXPORT ssize_t __readlinkat_chk(int dir, const char *path, char *buffer, size_t size, size_t room)
{
    if (size > room)
        __chk_fail();
    return readlinkat(dir, path, buffer, size);
}

EXPORT ssize_t __readlink_chk(const char *path, char *buffer, size_t size, size_t room)
{
    return __readlinkat_chk(AT_FDCWD, path, buffer, size, room);
}

static inline int stat_in_volume(const struct route *to, struct stat *status, int flags)
{
    if (is_bad_address(status))
        return libc_result(-EFAULT);
    return VOLUME_CALL(simurgh_stat, to->dir, to->path, status, flags | to->flags);
}

EXPORT int fstatat(int dir, const char *path, struct stat *status, int flags)
{
    if (flags & AT_EMPTY_PATH && is_null(path) && is_volume_fd(dir))
        path = "";
    struct route to;
    int result;
    route_start(&to, dir, path, ending_of(flags));
    do
        result = to.in_volume ? stat_in_volume(&to, status, flags)
                              : HOST(fstatat)(to.dir, to.path, status, flags);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int stat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, 0);
}

EXPORT int lstat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

/* What programs built for glibc before 2.33 call instead. */
EXPORT int __fxstatat(int version UNUSED, int dir, const char *path, struct stat *status, int flags)
{
    return fstatat(dir, path, status, flags);
}

EXPORT int __xstat(int version, const char *path, struct stat *status)
{
    return __fxstatat(version, AT_FDCWD, path, status, 0);
}

EXPORT int __lxstat(int version, const char *path, struct stat *status)
{
    return __fxstatat(version, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

EXPORT int __fxstat(int version UNUSED, int fd, struct stat *status)
{
    return fstat(fd, status);
}

static struct statx_timestamp stamp(struct timespec time)
{
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec};
}

static int statx_in_volume(const struct route *to, int flags, struct statx *extended)
{
    struct stat status = {0};
    if (stat_in_volume(to, &status, flags) != 0)
        return -1;
    if (is_bad_address(extended))
        return libc_result(-EFAULT);
    *extended = (struct statx){
        .stx_mask = STATX_BASIC_STATS,
        .stx_blksize = status.st_blksize,
        .stx_nlink = status.st_nlink,
        .stx_uid = status.st_uid,
        .stx_gid = status.st_gid,
        .stx_mode = status.st_mode,
        .stx_ino = status.st_ino,
        .stx_size = status.st_size,
        .stx_blocks = status.st_blocks,
        .stx_atime = stamp(status.st_atim),
        .stx_ctime = stamp(status.st_ctim),
        .stx_mtime = stamp(status.st_mtim),
        .stx_dev_major = major(status.st_dev),
        .stx_dev_minor = minor(status.st_dev),
    };
    return 0;
}

EXPORT int statx(int dir, const char *path, int flags, unsigned mask, struct statx *extended)
{
    if (is_null(path) && flags & AT_EMPTY_PATH)
        path = "";
    struct route to;
    int result;
    route_start(&to, dir, path, ending_of(flags));
    do
        result = to.in_volume ? statx_in_volume(&to, flags, extended)
                              : HOST(statx)(to.dir, to.path, flags, mask, extended);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int faccessat(int dir, const char *path, int mode, int flags)
{
    struct route to;
    int result;
    route_start(&to, dir, path, ending_of(flags));
    do
        result = to.in_volume ? VOLUME_CALL(simurgh_access, to.dir, to.path, mode, flags | to.flags)
                              : HOST(faccessat)(to.dir, to.path, mode, flags);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int access(const char *path, int mode)
{
    struct route to;
    int result;
    route_start(&to, AT_FDCWD, path, FOLLOWS);
    do
        result = to.in_volume ? VOLUME_CALL(simurgh_access, to.dir, to.path, mode, to.flags)
                              : HOST(access)(to.path, mode);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int euidaccess(const char *path, int mode)
{
    return faccessat(AT_FDCWD, path, mode, AT_EACCESS);
}

EXPORT int fchmodat(int dir, const char *path, mode_t mode, int flags)
{
    struct route to;
    int result;
    route_start(&to, dir, path, ending_of(flags));
    do
        result = to.in_volume ? VOLUME_CALL(simurgh_chmod, to.dir, to.path, mode, flags | to.flags)
                              : HOST(fchmodat)(to.dir, to.path, mode, flags);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int chmod(const char *path, mode_t mode)
{
    return fchmodat(AT_FDCWD, path, mode, 0);
}

EXPORT int lchmod(const char *path, mode_t mode)
{
    return fchmodat(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW);
}

EXPORT int fchownat(int dir, const char *path, uid_t user, gid_t group, int flags)
{
    struct route to;
    int result;
    route_start(&to, dir, path, ending_of(flags));
    do
        result = to.in_volume
                     ? VOLUME_CALL(simurgh_chown, to.dir, to.path, user, group, flags | to.flags)
                     : HOST(fchownat)(to.dir, to.path, user, group, flags);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int chown(const char *path, uid_t user, gid_t group)
{
    return fchownat(AT_FDCWD, path, user, group, 0);
}

EXPORT int lchown(const char *path, uid_t user, gid_t group)
{
    return fchownat(AT_FDCWD, path, user, group, AT_SYMLINK_NOFOLLOW);
}

EXPORT int utimensat(int dir, const char *path, const struct timespec times[2], int flags)
{
    if (is_bad_unless_null(times))
        return libc_result(-EFAULT);
    struct route to;
    int result;
    route_start(&to, dir, path, ending_of(flags));
    do
        result = to.in_volume
                     ? VOLUME_CALL(simurgh_utimens, to.dir, to.path, times, flags | to.flags)
                     : HOST(utimensat)(to.dir, to.path, times, flags);
    while (route_again(&to, result < 0));
    return result;
}

/* A null path means the descriptor `dir` itself. */
static int set_times(int dir, const char *path, const struct timeval times[2], int flags)
{
    struct timespec exact[2];
    if (is_bad_unless_null(times))
        return libc_result(-EFAULT);
    for (int i = 0; times && i < 2; i++) {
        if (times[i].tv_usec < 0 || times[i].tv_usec >= 1000000)
            return libc_result(-EINVAL);
        exact[i] = (struct timespec){times[i].tv_sec, times[i].tv_usec * 1000};
    }
    if (is_null(path))
        return dir == AT_FDCWD ? libc_result(-EFAULT) : futimens(dir, times ? exact : NULL);
    return utimensat(dir, path, times ? exact : NULL, flags);
}

EXPORT int utimes(const char *path, const struct timeval times[2])
{
    return set_times(AT_FDCWD, path, times, 0);
}

EXPORT int lutimes(const char *path, const struct timeval times[2])
{
    return set_times(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}

EXPORT int futimesat(int dir, const char *path, const struct timeval times[2])
{
    return set_times(dir, path, times, 0);
}

EXPORT int futimes(int fd, const struct timeval times[2])
{
    return set_times(fd, NULL, times, 0);
}

EXPORT int utime(const char *path, const struct utimbuf *times)
{
    if (is_bad_unless_null(times))
        return libc_result(-EFAULT);
    return utimes(path, times ? (struct timeval[]){{times->actime, 0}, {times->modtime, 0}} : NULL);
}

static int truncate_in_volume(const struct route *to, off_t size)
{
    if (!to->flags)
        return size_limit_check(VOLUME_CALL(simurgh_truncate, to->dir, to->path, size));
    int file = libc_result(open_again(to->dir, O_WRONLY));
    if (file < 0)
        return -1;
    int error = simurgh_ftruncate(volume, file, size);
    simurgh_close(volume, file);
    return size_limit_check(libc_result(error));
}

EXPORT int truncate(const char *path, off_t size)
{
    struct route to;
    int result;
    route_start(&to, AT_FDCWD, path, FOLLOWS);
    do
        result = to.in_volume ? truncate_in_volume(&to, size) : HOST(truncate)(to.path, size);
    while (route_again(&to, result < 0));
    return result;
}

ALSO_NAMED(open64, open);
ALSO_NAMED(openat64, openat);
ALSO_NAMED(__open64_2, __open_2);
ALSO_NAMED(__openat64_2, __openat_2);
ALSO_NAMED(creat64, creat);
ALSO_NAMED(stat64, stat);
ALSO_NAMED(lstat64, lstat);
ALSO_NAMED(fstatat64, fstatat);
ALSO_NAMED(__fxstatat64, __fxstatat);
ALSO_NAMED(__xstat64, __xstat);
ALSO_NAMED(__lxstat64, __lxstat);
ALSO_NAMED(__fxstat64, __fxstat);
ALSO_NAMED(eaccess, euidaccess);
ALSO_NAMED(truncate64, truncate);
ALSO_NAMED(__open, open);
ALSO_NAMED(__open64, open);
