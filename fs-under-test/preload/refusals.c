/* What a volume cannot do, refused as by a kernel file system that lacks it. None of these may
 * reach the host with a path of ours. */
#include "preload.h"

#include <stddef.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/xattr.h>

/* The path's own errors come first. */
static int refuse_at(const struct route *to, int error)
{
    int flags = to->flags | (to->ending == FOLLOWS ? 0 : AT_SYMLINK_NOFOLLOW);
    return CARRY(simurgh_access, to->dir, to->path, F_OK, flags) ? -1 : answer(-error);
}

static int refuse_making(const struct route *to, int if_taken)
{
    refuse_at(to, if_taken);
    return errno == ENOENT ? answer(-EPERM) : -1;
}

/* Programs such as cp and ls carry on after ENOTSUP, but after no other error. */
#define UNPACK(...) __VA_ARGS__
#define NO_ATTRIBUTES(type, name, parameters, arguments)                                           \
    EXPORT type name(const char *path, UNPACK parameters)                                          \
    {                                                                                              \
        return ROUTED(AT_FDCWD, path, FOLLOWS, refuse_at(&to, ENOTSUP),                            \
                      HOST(name)(to.path, UNPACK arguments));                                      \
    }                                                                                              \
    EXPORT type l##name(const char *path, UNPACK parameters)                                       \
    {                                                                                              \
        return ROUTED(AT_FDCWD, path, EXAMINES, refuse_at(&to, ENOTSUP),                           \
                      HOST(l##name)(to.path, UNPACK arguments));                                   \
    }                                                                                              \
    EXPORT type f##name(int fd, UNPACK parameters)                                                 \
    {                                                                                              \
        return is_ours(fd) ? answer(-ENOTSUP) : HOST(f##name)(fd, UNPACK arguments);               \
    }

NO_ATTRIBUTES(ssize_t, getxattr, (const char *key, void *value, size_t size), (key, value, size))
NO_ATTRIBUTES(ssize_t, listxattr, (char *list, size_t size), (list, size))
NO_ATTRIBUTES(int, removexattr, (const char *key), (key))
NO_ATTRIBUTES(int, setxattr, (const char *key, const void *value, size_t size, int flags),
              (key, value, size, flags))

static int make_node(const struct route *to, mode_t mode)
{
    if (mode & S_IFMT && !S_ISREG(mode))
        return refuse_making(to, EEXIST);
    int file = CARRY(simurgh_open, to->dir, to->path, O_CREAT | O_EXCL, mode);
    return file < 0 ? -1 : simurgh_close(volume, file);
}

EXPORT int mknodat(int dir, const char *path, mode_t mode, dev_t device)
{
    return ROUTED(dir, path, CHANGES, make_node(&to, mode),
                  HOST(mknodat)(to.dir, to.path, mode, device));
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
        return answer(-ENAMETOOLONG);
    memcpy(address.sun_path, path, strlen(path));
    return HOST(bind)(fd, (__CONST_SOCKADDR_ARG){.__sockaddr_un__ = &address}, sizeof address);
}

EXPORT int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
    const struct sockaddr_un *local = address.__sockaddr_un__;
    const size_t start = offsetof(struct sockaddr_un, sun_path);
    char path[sizeof local->sun_path + 1] = "";
    if (local && size > start && size <= sizeof *local && local->sun_family == AF_UNIX)
        memcpy(path, local->sun_path, size - start);
    if (!*path)
        return HOST(bind)(fd, address, size);
    return ROUTED(AT_FDCWD, path, CHANGES, refuse_making(&to, EADDRINUSE),
                  bind_on_host(fd, to.path));
}

EXPORT int chroot(const char *path)
{
    return ROUTED(AT_FDCWD, path, FOLLOWS, refuse_at(&to, EPERM), HOST(chroot)(to.path));
}

/* Out of watches: the one error on which programs poll instead. */
EXPORT int inotify_add_watch(int fd, const char *path, uint32_t mask)
{
    return ROUTED(AT_FDCWD, path, mask & IN_DONT_FOLLOW ? EXAMINES : FOLLOWS,
                  refuse_at(&to, ENOSPC), HOST(inotify_add_watch)(fd, to.path, mask));
}

EXPORT int name_to_handle_at(int dir, const char *path, struct file_handle *handle, int *mount,
                             int flags)
{
    return ROUTED(dir, path, flags & AT_SYMLINK_FOLLOW ? FOLLOWS : EXAMINES,
                  *to.path ? refuse_at(&to, EOPNOTSUPP) : answer(-EOPNOTSUPP),
                  HOST(name_to_handle_at)(to.dir, to.path, handle, mount, flags));
}

EXPORT ssize_t splice(int from, off_t *from_at, int to, off_t *to_at, size_t size, unsigned flags)
{
    if (is_ours(from) || is_ours(to))
        return answer(-EINVAL);
    return HOST(splice)(from, from_at, to, to_at, size, flags);
}
