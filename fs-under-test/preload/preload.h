/* The LD_PRELOAD layer: calls on paths under the prefix, and on the descriptors that they return,
 * go to libsimurghfs. All others go to the C library. */
#ifndef SIMURGH_PRELOAD_H
#define SIMURGH_PRELOAD_H

#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "simurghfs.h"

/* Reserving a number from the kernel would cost a system call for each open. These lie above the
 * kernel's, so a call that we do not carry fails with EBADF, and below 1 << 30, from where GNU tar
 * takes a descriptor for a remote tape. */
#define FIRST_DESCRIPTOR (1 << 29)

#define EXPORT __attribute__((visibility("default")))

/* On x86-64 the *64 calls are the plain ones. */
#define ALSO_NAMED(other, name)                                                                    \
    EXPORT extern __typeof__(name) also_##other __asm__(#other) __attribute__((alias(#name)))

static inline void *host_function(void **known, const char *name)
{
    void *function = __atomic_load_n(known, __ATOMIC_RELAXED);
    if (!function) {
        function = dlsym(RTLD_NEXT, name);
        __atomic_store_n(known, function, __ATOMIC_RELAXED);
    }
    return function;
}

/* The C library's function of that name. */
#define HOST(name)                                                                                 \
    __extension__({                                                                                \
        static void *known;                                                                        \
        (__typeof__(name) *)host_function(&known, #name);                                          \
    })

/* NULL until the first path under the prefix, and for good if the pool cannot be mounted. */
extern struct simurgh *volume;

/* session.c */

#define LABEL_BYTES 128

extern char prefix[];

/* Whether the path is in the volume. If so, both are turned into the library's terms. */
bool locate(int *dir, const char **path);

static inline bool is_in_volume(const char *path)
{
    int dir = AT_FDCWD;
    return locate(&dir, &path);
}

/* In a child of vfork, whose memory is its parent's but whose descriptors are its own. */
bool is_borrowing_memory(void);
/* A name for a stand-in, by which the next program can open the same file. */
int label_write(int file, char label[LABEL_BYTES]);
/* Opens the file whose stand-in a link in /proc leads to, or returns a negative number. */
int label_open(int dir, const char *link);

/* aliases.c */

#define MAX_ALIASES 1024

struct alias {
    ino_t stand_in; /* or 0 */
    int file;
};

extern struct alias aliases[MAX_ALIASES];
extern int last_aliased;

bool alias_holds(int fd);
void alias_forget(int fd);
/* Notes that the kernel has made `copy` a stand-in for `fd`, and returns it. */
int alias_copied(int fd, int copy);
ssize_t alias_read(int fd, void *buffer, size_t size);
ssize_t alias_write(int fd, const void *buffer, size_t size);
off_t alias_seek(int fd, off_t offset, int whence);
void aliases_inherit(void);

/* Of a descriptor that is ours. */
static inline bool is_alias(int fd)
{
    return fd < FIRST_DESCRIPTOR;
}

static inline bool is_ours(int fd)
{
    if ((unsigned)fd < MAX_ALIASES)
        return __atomic_load_n(&aliases[fd].stand_in, __ATOMIC_ACQUIRE) && alias_holds(fd);
    return (unsigned)fd - FIRST_DESCRIPTOR < SIMURGH_OPEN_MAX && volume;
}

static inline int inner(int fd)
{
    return is_alias(fd) ? aliases[fd].file : fd - FIRST_DESCRIPTOR;
}

/* working_directory.c */

extern int working_directory; /* the library's descriptor, or -1 if it is on the host */

void working_directory_inherit(void);

/* streams.c */

FILE *stream_on(int fd, const char *mode);

/* From the library's convention to the C library's. */
static inline long answer(long result)
{
    if (result >= 0)
        return result;
    errno = (int)-result;
    return -1;
}

/* For calls on a path, which may find that the pool could not be mounted. */
#define CARRY(function, ...) answer(volume ? function(volume, __VA_ARGS__) : -EIO)

#endif
