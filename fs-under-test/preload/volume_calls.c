/* What programs ask about the file system as a whole. */
#include "numbers.h"

#include <sys/vfs.h>

#include "routes.h"

#define MAGIC 0x53494d55 /* "SIMU" */
#define FLAGS_ARE_VALID 0x20
#define MAX_LINKS 65000
#define FILE_SIZE_BITS 50 /* signed */

static int describe(int dir, const char *path, int flags, struct statvfs *status)
{
    struct stat file = {0};
    if (is_bad_address(status))
        return libc_result(-EFAULT);
    if (VOLUME_CALL(simurgh_stat, dir, path, &file, flags) != 0 ||
        VOLUME_CALL(simurgh_statvfs, status) != 0)
        return -1;
    status->f_fsid = file.st_dev;
    return 0;
}

static int describe_as_linux(int dir, const char *path, int flags, struct statfs *status)
{
    struct statvfs portable;
    if (is_bad_address(status))
        return libc_result(-EFAULT);
    if (describe(dir, path, flags, &portable) != 0)
        return -1;
    *status = (struct statfs){
        .f_type = MAGIC,
        .f_bsize = (long)portable.f_bsize,
        .f_frsize = (long)portable.f_frsize,
        .f_blocks = portable.f_blocks,
        .f_bfree = portable.f_bfree,
        .f_bavail = portable.f_bavail,
        .f_fsid = {{(int)portable.f_fsid, (int)(portable.f_fsid >> 32)}},
        .f_namelen = (long)portable.f_namemax,
        .f_flags = (long)portable.f_flag | FLAGS_ARE_VALID,
    };
    return 0;
}

EXPORT int statvfs(const char *path, struct statvfs *status)
{
    struct route to;
    int result;
    route_start(&to, AT_FDCWD, path, FOLLOWS);
    do
        result = to.in_volume ? describe(to.dir, to.path, to.flags, status)
                              : HOST(statvfs)(to.path, status);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int fstatvfs(int fd, struct statvfs *status)
{
    return is_volume_fd(fd) ? describe(file_of(fd), "", AT_EMPTY_PATH, status)
                            : HOST(fstatvfs)(fd, status);
}

EXPORT int statfs(const char *path, struct statfs *status)
{
    struct route to;
    int result;
    route_start(&to, AT_FDCWD, path, FOLLOWS);
    do
        result = to.in_volume ? describe_as_linux(to.dir, to.path, to.flags, status)
                              : HOST(statfs)(to.path, status);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int fstatfs(int fd, struct statfs *status)
{
    return is_volume_fd(fd) ? describe_as_linux(file_of(fd), "", AT_EMPTY_PATH, status)
                            : HOST(fstatfs)(fd, status);
}

static long limit(int name)
{
    switch (name) {
    case _PC_LINK_MAX:
        return MAX_LINKS;
    case _PC_FILESIZEBITS:
        return FILE_SIZE_BITS;
    case _PC_NAME_MAX:
        return NAME_MAX;
    case _PC_SYMLINK_MAX:
        return PATH_MAX - 1;
    default: /* the same on all file systems */
        return HOST(pathconf)("/", name);
    }
}

EXPORT long pathconf(const char *path, int name)
{
    if (!is_in_volume(AT_FDCWD, path, FOLLOWS))
        return HOST(pathconf)(path, name);
    return access(path, F_OK) ? -1 : limit(name);
}

EXPORT long fpathconf(int fd, int name)
{
    if (!is_volume_fd(fd))
        return HOST(fpathconf)(fd, name);
    return file_of(fd) < 0 ? libc_result(-EBADF) : limit(name);
}

ALSO_NAMED(statvfs64, statvfs);
ALSO_NAMED(fstatvfs64, fstatvfs);
ALSO_NAMED(statfs64, statfs);
ALSO_NAMED(__statfs, statfs);
ALSO_NAMED(fstatfs64, fstatfs);
