/* What a volume cannot do, refused as by a kernel file system that lacks it. None of these may
 * reach the host with a path in the volume. */
#include "numbers.h"

#include <stddef.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/xattr.h>

#include "routes.h"

/* Fails with `error`, unless the path has an error of its own. */
static int refuse_at(const struct route *to, int error)
{
    int flags = to->flags | (to->ending == FOLLOWS ? 0 : AT_SYMLINK_NOFOLLOW);
    return VOLUME_CALL(simurgh_access, to->dir, to->path, F_OK, flags) ? -1 : libc_result(-error);
}

/* Fails with `if_taken` if the name exists, and otherwise with EPERM. */
static int refuse_making(const struct route *to, int if_taken)
{
    refuse_at(to, if_taken);
    return errno == ENOENT ? libc_result(-EPERM) : -1;
}

/* The extended attributes' calls, by their system call's number and further arguments. Programs
 * such as cp and ls go on after ENOTSUP, but after no other error. */
static long attribute_by_path(long call, const char *path, enum ending ending, const long a[4])
{
    struct route to;
    long result;
    route_start(&to, AT_FDCWD, path, ending);
    do
        result = to.in_volume ? refuse_at(&to, ENOTSUP)
                              : HOST(syscall)(call, to.path, a[0], a[1], a[2], a[3]);
    while (route_again(&to, result < 0));
    return result;
}

static long attribute_by_fd(long call, int fd, const long a[4])
{
    return is_volume_fd(fd) ? libc_result(-ENOTSUP)
                            : HOST(syscall)(call, fd, a[0], a[1], a[2], a[3]);
}

EXPORT ssize_t getxattr(const char *path, const char *key, void *value, size_t size)
{
    return attribute_by_path(SYS_getxattr, path, FOLLOWS,
                             (long[4]){(long)key, (long)value, (long)size});
}

EXPORT ssize_t lgetxattr(const char *path, const char *key, void *value, size_t size)
{
    return attribute_by_path(SYS_lgetxattr, path, EXAMINES,
                             (long[4]){(long)key, (long)value, (long)size});
}

EXPORT ssize_t fgetxattr(int fd, const char *key, void *value, size_t size)
{
    return attribute_by_fd(SYS_fgetxattr, fd, (long[4]){(long)key, (long)value, (long)size});
}

EXPORT ssize_t listxattr(const char *path, char *list, size_t size)
{
    return attribute_by_path(SYS_listxattr, path, FOLLOWS, (long[4]){(long)list, (long)size});
}

EXPORT ssize_t llistxattr(const char *path, char *list, size_t size)
{
    return attribute_by_path(SYS_llistxattr, path, EXAMINES, (long[4]){(long)list, (long)size});
}

EXPORT ssize_t flistxattr(int fd, char *list, size_t size)
{
    return attribute_by_fd(SYS_flistxattr, fd, (long[4]){(long)list, (long)size});
}

EXPORT int removexattr(const char *path, const char *key)
{
    return attribute_by_path(SYS_removexattr, path, FOLLOWS, (long[4]){(long)key});
}

EXPORT int lremovexattr(const char *path, const char *key)
{
    return attribute_by_path(SYS_lremovexattr, path, EXAMINES, (long[4]){(long)key});
}

EXPORT int fremovexattr(int fd, const char *key)
{
    return attribute_by_fd(SYS_fremovexattr, fd, (long[4]){(long)key});
}

EXPORT int setxattr(const char *path, const char *key, const void *value, size_t size, int flags)
{
    return attribute_by_path(SYS_setxattr, path, FOLLOWS,
                             (long[4]){(long)key, (long)value, (long)size, flags});
}

EXPORT int lsetxattr(const char *path, const char *key, const void *value, size_t size, int flags)
{
    return attribute_by_path(SYS_lsetxattr, path, EXAMINES,
                             (long[4]){(long)key, (long)value, (long)size, flags});
}

EXPORT int fsetxattr(int fd, const char *key, const void *value, size_t size, int flags)
{
    return attribute_by_fd(SYS_fsetxattr, fd, (long[4]){(long)key, (long)value, (long)size, flags});
}

static int make_node(const struct route *to, mode_t mode)
{
    if (mode & S_IFMT && !S_ISREG(mode))
        return refuse_making(to, EEXIST);
    int file = VOLUME_CALL(simurgh_open, to->dir, to->path, O_CREAT | O_EXCL, mode);
    return file < 0 ? -1 : simurgh_close(volume, file);
}

EXPORT int mknodat(int dir, const char *path, mode_t mode, dev_t device)
{
    struct route to;
    int result;
    route_start(&to, dir, path, CHANGES);
    do
        result = to.in_volume ? make_node(&to, mode) : HOST(mknodat)(to.dir, to.path, mode, device);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int mknod(const char *path, mode_t mode, dev_t device)
{
    return mknodat(AT_FDCWD, path, mode, device);
}

EXPORT int __xmknodat(int version UNUSED, int dir, const char *path, mode_t mode, dev_t *device)
{
    return mknodat(dir, path, mode, *device);
}

EXPORT int __xmknod(int version, const char *path, mode_t mode, dev_t *device)
{
    return __xmknodat(version, AT_FDCWD, path, mode, device);
}

EXPORT int mkfifoat(int dir, const char *path, mode_t mode)
{
    return mknodat(dir, path, mode | S_IFIFO, 0);
}

EXPORT int mkfifo(const char *path, mode_t mode)
{
    return mkfifoat(AT_FDCWD, path, mode);
}

static int bind_on_host(int fd, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) > sizeof address.sun_path)
        return libc_result(-ENAMETOOLONG);
    memcpy(address.sun_path, path, strlen(path));
    return HOST(bind)(fd, (__CONST_SOCKADDR_ARG){.__sockaddr_un__ = &address}, sizeof address);
}

EXPORT int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
    const struct sockaddr_un *local = address.__sockaddr_un__;
    const size_t start = offsetof(struct sockaddr_un, sun_path);
    char path[sizeof local->sun_path + 1] = "";
    if (!is_bad_address(local) && size > start && size <= sizeof *local &&
        local->sun_family == AF_UNIX)
        memcpy(path, local->sun_path, size - start);
    if (!*path)
        return HOST(bind)(fd, address, size);
    struct route to;
    int result;
    route_start(&to, AT_FDCWD, path, CHANGES);
    do
        result = to.in_volume ? refuse_making(&to, EADDRINUSE) : bind_on_host(fd, to.path);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int chroot(const char *path)
{
    struct route to;
    int result;
    route_start(&to, AT_FDCWD, path, FOLLOWS);
    do
        result = to.in_volume ? refuse_at(&to, EPERM) : HOST(chroot)(to.path);
    while (route_again(&to, result < 0));
    return result;
}

/* ENOSPC means that there are no watches left: the only error on which programs poll instead. */
EXPORT int inotify_add_watch(int fd, const char *path, uint32_t mask)
{
    struct route to;
    int result;
    route_start(&to, AT_FDCWD, path, mask & IN_DONT_FOLLOW ? EXAMINES : FOLLOWS);
    do
        result = to.in_volume ? refuse_at(&to, ENOSPC) : HOST(inotify_add_watch)(fd, to.path, mask);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int name_to_handle_at(int dir, const char *path, struct file_handle *handle, int *mount,
                             int flags)
{
    struct route to;
    int result;
    route_start(&to, dir, path, flags & AT_SYMLINK_FOLLOW ? FOLLOWS : EXAMINES);
    do
        result = to.in_volume ? (*to.path ? refuse_at(&to, EOPNOTSUPP) : libc_result(-EOPNOTSUPP))
                              : HOST(name_to_handle_at)(to.dir, to.path, handle, mount, flags);
    while (route_again(&to, result < 0));
    return result;
}

EXPORT ssize_t splice(int from, off_t *from_at, int to, off_t *to_at, size_t size, unsigned flags)
{
    if (is_volume_fd(from) || is_volume_fd(to))
        return libc_result(-EINVAL);
    return HOST(splice)(from, from_at, to, to_at, size, flags);
}

static bool passes_volume_fd(const struct msghdr *message)
{
    if (!volume || is_bad_address(message) || is_bad_address(message->msg_control))
        return false;
    const char *end = (const char *)message->msg_control + message->msg_controllen;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part;
         part = CMSG_NXTHDR((struct msghdr *)message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        size_t bytes = MIN(part->cmsg_len, (size_t)(end - (const char *)part));
        for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= bytes; i++)
            if (is_volume_fd(((const int *)CMSG_DATA(part))[i]))
                return true;
    }
    return false;
}

/* The receiver of a descriptor would get only its stand-in. */
EXPORT ssize_t sendmsg(int socket, const struct msghdr *message, int flags)
{
    return passes_volume_fd(message) ? libc_result(-EOPNOTSUPP)
                                     : HOST(sendmsg)(socket, message, flags);
}
