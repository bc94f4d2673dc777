/* The calls that take a path. Each plain one is its *at form. */
#include "preload.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <utime.h>

static int open_at(int dir, const char *path, int flags, va_list rest)
{
    bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
    if (!locate(&dir, &path))
        return HOST(openat)(dir, path, flags, mode);
    int file = CARRY(simurgh_open, dir, path, flags, mode);
    return file < 0 ? file : FIRST_DESCRIPTOR + file;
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
    return locate(&dir, &path) ? CARRY(simurgh_mkdir, dir, path, mode)
                               : HOST(mkdirat)(dir, path, mode);
}

EXPORT int mkdir(const char *path, mode_t mode)
{
    return mkdirat(AT_FDCWD, path, mode);
}

EXPORT int unlinkat(int dir, const char *path, int flags)
{
    return locate(&dir, &path) ? CARRY(simurgh_unlink, dir, path, flags)
                               : HOST(unlinkat)(dir, path, flags);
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

EXPORT int renameat2(int dir, const char *path, int new_dir, const char *new_path, unsigned flags)
{
    bool ours = locate(&dir, &path);
    if (ours != locate(&new_dir, &new_path))
        return answer(-EXDEV);
    return ours ? CARRY(simurgh_rename, dir, path, new_dir, new_path, flags)
                : HOST(renameat2)(dir, path, new_dir, new_path, flags);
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
    bool ours = locate(&dir, &path);
    if (ours != locate(&new_dir, &new_path))
        return answer(-EXDEV);
    return ours ? CARRY(simurgh_link, dir, path, new_dir, new_path, flags)
                : HOST(linkat)(dir, path, new_dir, new_path, flags);
}

EXPORT int link(const char *path, const char *new_path)
{
    return linkat(AT_FDCWD, path, AT_FDCWD, new_path, 0);
}

EXPORT int symlinkat(const char *target, int dir, const char *path)
{
    return locate(&dir, &path) ? CARRY(simurgh_symlink, target, dir, path)
                               : HOST(symlinkat)(target, dir, path);
}

EXPORT int symlink(const char *target, const char *path)
{
    return symlinkat(target, AT_FDCWD, path);
}

EXPORT ssize_t readlinkat(int dir, const char *path, char *buffer, size_t size)
{
    return locate(&dir, &path) ? CARRY(simurgh_readlink, dir, path, buffer, size)
                               : HOST(readlinkat)(dir, path, buffer, size);
}

EXPORT ssize_t readlink(const char *path, char *buffer, size_t size)
{
    return readlinkat(AT_FDCWD, path, buffer, size);
}

EXPORT int fstatat(int dir, const char *path, struct stat *status, int flags)
{
    return locate(&dir, &path) ? CARRY(simurgh_stat, dir, path, status, flags)
                               : HOST(fstatat)(dir, path, status, flags);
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
EXPORT int __fxstatat(int version __attribute__((unused)), int dir, const char *path,
                      struct stat *status, int flags)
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

EXPORT int __fxstat(int version __attribute__((unused)), int fd, struct stat *status)
{
    return fstat(fd, status);
}

static struct statx_timestamp stamp(struct timespec time)
{
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec};
}

EXPORT int statx(int dir, const char *path, int flags, unsigned mask, struct statx *extended)
{
    if (!locate(&dir, &path))
        return HOST(statx)(dir, path, flags, mask, extended);
    struct stat status = {0};
    if (CARRY(simurgh_stat, dir, path, &status, flags) != 0)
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

EXPORT int faccessat(int dir, const char *path, int mode, int flags)
{
    return locate(&dir, &path) ? CARRY(simurgh_access, dir, path, mode, flags)
                               : HOST(faccessat)(dir, path, mode, flags);
}

EXPORT int access(const char *path, int mode)
{
    int dir = AT_FDCWD;
    return locate(&dir, &path) ? CARRY(simurgh_access, dir, path, mode, 0)
                               : HOST(access)(path, mode);
}

EXPORT int euidaccess(const char *path, int mode)
{
    return faccessat(AT_FDCWD, path, mode, AT_EACCESS);
}

EXPORT int fchmodat(int dir, const char *path, mode_t mode, int flags)
{
    return locate(&dir, &path) ? CARRY(simurgh_chmod, dir, path, mode, flags)
                               : HOST(fchmodat)(dir, path, mode, flags);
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
    return locate(&dir, &path) ? CARRY(simurgh_chown, dir, path, user, group, flags)
                               : HOST(fchownat)(dir, path, user, group, flags);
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
    return locate(&dir, &path) ? CARRY(simurgh_utimens, dir, path, times, flags)
                               : HOST(utimensat)(dir, path, times, flags);
}

EXPORT int utimes(const char *path, const struct timeval times[2])
{
    struct timespec exact[2];
    for (int i = 0; times && i < 2; i++) {
        if (times[i].tv_usec < 0 || times[i].tv_usec >= 1000000)
            return answer(-EINVAL);
        exact[i] = (struct timespec){times[i].tv_sec, times[i].tv_usec * 1000};
    }
    return utimensat(AT_FDCWD, path, times ? exact : NULL, 0);
}

EXPORT int utime(const char *path, const struct utimbuf *times)
{
    return utimes(path, times ? (struct timeval[]){{times->actime, 0}, {times->modtime, 0}} : NULL);
}

EXPORT int truncate(const char *path, off_t size)
{
    int dir = AT_FDCWD;
    return locate(&dir, &path) ? CARRY(simurgh_truncate, dir, path, size)
                               : HOST(truncate)(path, size);
}

EXPORT int statvfs(const char *path, struct statvfs *status)
{
    int dir = AT_FDCWD;
    if (!locate(&dir, &path))
        return HOST(statvfs)(path, status);
    return CARRY(simurgh_access, dir, path, F_OK, 0) ? -1 : CARRY(simurgh_statvfs, status);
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
ALSO_NAMED(statvfs64, statvfs);
