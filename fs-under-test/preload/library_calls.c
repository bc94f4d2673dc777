/* Calls that the C library would make out of its own internal ones, and extended attributes. */
#include "preload.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/xattr.h>

#define PATTERN "XXXXXX"
#define PATTERN_BYTES 6

/* Tries random names until one is new. Makes a directory if `flags` has O_DIRECTORY. */
static int make_temporary(char *path, int suffix_bytes, int flags)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    long start = (long)strlen(path) - suffix_bytes - PATTERN_BYTES;
    if (suffix_bytes < 0 || start < 0 || memcmp(path + start, PATTERN, PATTERN_BYTES) != 0)
        return answer(-EINVAL);
    for (int attempt = 0; attempt < TMP_MAX; attempt++) {
        unsigned char random[PATTERN_BYTES];
        if (getrandom(random, sizeof random, 0) != sizeof random)
            return -1;
        for (int i = 0; i < PATTERN_BYTES; i++)
            path[start + i] = letters[random[i] % (sizeof letters - 1)];
        int result = flags & O_DIRECTORY
                         ? mkdir(path, 0700)
                         : open(path, (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL, 0600);
        if (result >= 0 || errno != EEXIST)
            return result;
    }
    return -1;
}

EXPORT int mkostemps(char *path, int suffix_bytes, int flags)
{
    return is_in_volume(path) ? make_temporary(path, suffix_bytes, flags & ~O_DIRECTORY)
                              : HOST(mkostemps)(path, suffix_bytes, flags);
}

EXPORT int mkostemp(char *path, int flags)
{
    return mkostemps(path, 0, flags);
}

EXPORT int mkstemps(char *path, int suffix_bytes)
{
    return mkostemps(path, suffix_bytes, 0);
}

EXPORT int mkstemp(char *path)
{
    return mkostemps(path, 0, 0);
}

EXPORT char *mkdtemp(char *path)
{
    if (!is_in_volume(path))
        return HOST(mkdtemp)(path);
    return make_temporary(path, 0, O_DIRECTORY) == 0 ? path : NULL;
}

/* A volume has none. Programs such as cp and ls carry on after ENOTSUP, but after no other error.
 */
#define UNPACK(...) __VA_ARGS__
#define NO_ATTRIBUTES(type, name, parameters, arguments)                                           \
    EXPORT type name(const char *path, UNPACK parameters)                                          \
    {                                                                                              \
        return is_in_volume(path) ? answer(-ENOTSUP) : HOST(name)(path, UNPACK arguments);         \
    }                                                                                              \
    EXPORT type l##name(const char *path, UNPACK parameters)                                       \
    {                                                                                              \
        return is_in_volume(path) ? answer(-ENOTSUP) : HOST(l##name)(path, UNPACK arguments);      \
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

ALSO_NAMED(mkostemps64, mkostemps);
ALSO_NAMED(mkostemp64, mkostemp);
ALSO_NAMED(mkstemps64, mkstemps);
ALSO_NAMED(mkstemp64, mkstemp);
