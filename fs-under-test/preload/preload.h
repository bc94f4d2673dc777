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
#include <unistd.h>

#include "simurghfs.h"

/* Reserving a number from the kernel would cost a system call for each open. These lie above the
 * kernel's, so a call that we do not carry fails with EBADF. */
#define FIRST_DESCRIPTOR (1 << 30)

#define EXPORT __attribute__((visibility("default")))

/* On x86-64 the *64 calls are the plain ones. */
#define ALSO_NAMED(other, name)                                                                    \
    EXPORT extern __typeof__(name) also_##other __asm__(#other) __attribute__((alias(#name)))

/* The C library's function of that name. */
#define HOST(name)                                                                                 \
    __extension__({                                                                                \
        static void *known;                                                                        \
        void *function = __atomic_load_n(&known, __ATOMIC_RELAXED);                                \
        if (!function)                                                                             \
            __atomic_store_n(&known, function = dlsym(RTLD_NEXT, #name), __ATOMIC_RELAXED);        \
        (__typeof__(name) *)function;                                                              \
    })

/* NULL until the first path under the prefix, and for good if the pool cannot be mounted. */
extern struct simurgh *volume;

static inline bool is_ours(int fd)
{
    return (unsigned)fd - FIRST_DESCRIPTOR < SIMURGH_OPEN_MAX && volume;
}

static inline int inner(int fd)
{
    return fd - FIRST_DESCRIPTOR;
}

/* Whether the path is in the volume. If so, both are turned into the library's terms. */
bool locate(int *dir, const char **path);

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
