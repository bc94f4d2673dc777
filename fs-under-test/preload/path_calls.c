/* The calls that take a path. Each plain one is its *at form. */
#include "preload.h"

#include <stdarg.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <utime.h>

/* As through /dev/stdout: the same file, but a new description. */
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

/* The number comes first, so that no file is made for which there is none. */
static int open_in_volume(const struct route *to, int flags, mode_t mode)
{
    int fd = volume ? number_reserve() : answer(-EIO);
    if (fd < 0)
        return -1;
    int file = to->flags ? open_again(to->dir, flags)
                         : simurgh_open(volume, to->dir, to->path, flags, mode);
    return answer(number_install(fd, file, flags & O_CLOEXEC));
}

static int open_at(int dir, const char *path, int flags, va_list rest)
{
    bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
    enum ending ending = flags & O_CREAT ? (flags & (O_EXCL | O_NOFOLLOW) ? CHANGES : CREATES)
                                         : (flags & O_NOFOLLOW ? EXAMINES : FOLLOWS);
    return ROUTED(dir, path, ending, open_in_volume(&to, flags, mode),
                  HOST(openat)(to.dir, to.path, flags, mode));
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
    return ROUTED(dir, path, CHANGES, CARRY(simurgh_mkdir, to.dir, to.path, mode),
                  HOST(mkdirat)(to.dir, to.path, mode));
}

EXPORT int mkdir(const char *path, mode_t mode)
{
    return mkdirat(AT_FDCWD, path, mode);
}

EXPORT int unlinkat(int dir, const char *path, int flags)
{
    return ROUTED(dir, path, CHANGES, CARRY(simurgh_unlink, to.dir, to.path, flags),
                  HOST(unlinkat)(to.dir, to.path, flags));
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

/* The same for a call with two paths, `from` and `to`. Neither side can tell which has crossed. */
#define ROUTED_TWICE(ending, on_volume, on_host)                                                   \
    __extension__({                                                                                \
        struct route from, to;                                                                     \
        long outcome;                                                                              \
        route_start(&from, dir, path, ending);                                                     \
        route_start(&to, new_dir, new_path, CHANGES);                                              \
        do                                                                                         \
            outcome = from.ours != to.ours ? answer(-EXDEV) : to.ours ? (on_volume) : (on_host);   \
        while (outcome == -1 && route_both_again(&from, &to));                                     \
        outcome;                                                                                   \
    })

static bool route_both_again(struct route *from, struct route *to)
{
    int error = errno;
    if (error != EXDEV && (error != ENOENT || to->ours))
        return false;
    errno = from->ours ? EXDEV : ENOENT;
    bool changed = route_again(from);
    errno = to->ours ? EXDEV : ENOENT;
    changed |= route_again(to);
    errno = error;
    return changed;
}

EXPORT int renameat2(int dir, const char *path, int new_dir, const char *new_path, unsigned flags)
{
    return ROUTED_TWICE(CHANGES, CARRY(simurgh_rename, from.dir, from.path, to.dir, to.path, flags),
                        HOST(renameat2)(from.dir, from.path, to.dir, to.path, flags));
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
    return ROUTED_TWICE(flags & AT_SYMLINK_FOLLOW ? FOLLOWS : EXAMINES,
                        CARRY(simurgh_link, from.dir, from.path, to.dir, to.path, flags),
                        HOST(linkat)(from.dir, from.path, to.dir, to.path, flags));
}

EXPORT int link(const char *path, const char *new_path)
{
    return linkat(AT_FDCWD, path, AT_FDCWD, new_path, 0);
}

EXPORT int symlinkat(const char *target, int dir, const char *path)
{
    return ROUTED(dir, path, CHANGES, CARRY(simurgh_symlink, target, to.dir, to.path),
                  HOST(symlinkat)(target, to.dir, to.path));
}

EXPORT int symlink(const char *target, const char *path)
{
    return symlinkat(target, AT_FDCWD, path);
}

EXPORT ssize_t readlinkat(int dir, const char *path, char *buffer, size_t size)
{
    return ROUTED(dir, path, EXAMINES, CARRY(simurgh_readlink, to.dir, to.path, buffer, size),
                  HOST(readlinkat)(to.dir, to.path, buffer, size));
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

EXPORT int fstatat(int dir, const char *path, struct stat *status, int flags)
{
    return ROUTED(dir, path, ending_of(flags),
                  CARRY(simurgh_stat, to.dir, to.path, status, flags | to.flags),
                  HOST(fstatat)(to.dir, to.path, status, flags));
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
    if (CARRY(simurgh_stat, to->dir, to->path, &status, flags | to->flags) != 0)
        return -1;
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
    return ROUTED(dir, path, ending_of(flags), statx_in_volume(&to, flags, extended),
                  HOST(statx)(to.dir, to.path, flags, mask, extended));
}

EXPORT int faccessat(int dir, const char *path, int mode, int flags)
{
    return ROUTED(dir, path, ending_of(flags),
                  CARRY(simurgh_access, to.dir, to.path, mode, flags | to.flags),
                  HOST(faccessat)(to.dir, to.path, mode, flags));
}

EXPORT int access(const char *path, int mode)
{
    return ROUTED(AT_FDCWD, path, FOLLOWS, CARRY(simurgh_access, to.dir, to.path, mode, to.flags),
                  HOST(access)(to.path, mode));
}

EXPORT int euidaccess(const char *path, int mode)
{
    return faccessat(AT_FDCWD, path, mode, AT_EACCESS);
}

EXPORT int fchmodat(int dir, const char *path, mode_t mode, int flags)
{
    return ROUTED(dir, path, ending_of(flags),
                  CARRY(simurgh_chmod, to.dir, to.path, mode, flags | to.flags),
                  HOST(fchmodat)(to.dir, to.path, mode, flags));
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
    return ROUTED(dir, path, ending_of(flags),
                  CARRY(simurgh_chown, to.dir, to.path, user, group, flags | to.flags),
                  HOST(fchownat)(to.dir, to.path, user, group, flags));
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
    return ROUTED(dir, path, ending_of(flags),
                  CARRY(simurgh_utimens, to.dir, to.path, times, flags | to.flags),
                  HOST(utimensat)(to.dir, to.path, times, flags));
}

/* No path means the descriptor itself. */
static int set_times(int dir, const char *path, const struct timeval times[2], int flags)
{
    struct timespec exact[2];
    for (int i = 0; times && i < 2; i++) {
        if (times[i].tv_usec < 0 || times[i].tv_usec >= 1000000)
            return answer(-EINVAL);
        exact[i] = (struct timespec){times[i].tv_sec, times[i].tv_usec * 1000};
    }
    if (!path)
        return dir < 0 ? answer(-EBADF) : futimens(dir, times ? exact : NULL);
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
    return utimes(path, times ? (struct timeval[]){{times->actime, 0}, {times->modtime, 0}} : NULL);
}

EXPORT int truncate(const char *path, off_t size)
{
    return ROUTED(AT_FDCWD, path, FOLLOWS,
                  to.flags ? CARRY(simurgh_ftruncate, to.dir, size)
                           : CARRY(simurgh_truncate, to.dir, to.path, size),
                  HOST(truncate)(to.path, size));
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
