/* What every file of the LD_PRELOAD layer needs to replace a function of the C library. Include it
 * before any system header.
 *
 * Calls on paths under the prefix, and on the descriptors that they return, go to libsimurghfs. All
 * others go to the C library, which is called the host. Throughout, `fd` is a descriptor number as
 * the program knows it, and `file` is a descriptor of libsimurghfs.
 */
#ifndef SIMURGH_PRELOAD_INTERPOSE_H
#define SIMURGH_PRELOAD_INTERPOSE_H

#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "simurghfs.h"

#define EXPORT __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
#define PAGE_BYTES 4096UL

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), (value), __ATOMIC_RELEASE)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Exports a function under a second name. On x86-64 the *64 calls are the plain ones. */
#define ALSO_NAMED(other, name)                                                                    \
    EXPORT extern __typeof__(name) also_##other __asm__(#other) __attribute__((alias(#name)))

static inline __attribute__((always_inline)) void *host_function(void **cache, const char *name)
{
    void *function = __atomic_load_n(cache, __ATOMIC_RELAXED);
    if (!function) {
        function = dlsym(RTLD_NEXT, name);
        __atomic_store_n(cache, function, __ATOMIC_RELAXED);
    }
    return function;
}

/* The C library's function of that name. It is looked up on first use. */
#define HOST(name)                                                                                 \
    __extension__({                                                                                \
        static void *cache;                                                                        \
        (__typeof__(name) *)host_function(&cache, #name);                                          \
    })

/* A system call by instruction, for the layer's constructor. Returns a negative errno on failure.
 */
static inline long bare_system_call(long number, long a, long b, long c, long d, long e, long f)
{
    register long fourth __asm__("r10") = d, fifth __asm__("r8") = e, sixth __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
                     : "rcx", "r11", "memory");
    return number;
}

/* Turns libsimurghfs's result, where a failure is a negative errno, into the C library's. */
static inline long libc_result(long result)
{
    if (result >= 0)
        return result;
    errno = (int)-result;
    return -1;
}

/* The C library's headers declare some pointers non-null, so the compiler would drop a plain test.
 */
static inline bool is_null(const void *pointer)
{
#ifndef __clang_analyzer__
    __asm__("" : "+r"(pointer));
#endif
    return !pointer;
}

/* Above any usual vm.mmap_min_addr, and below the lowest address at which programs are loaded. */
#define LOW_ADDRESSES (1L << 20)

bool is_unmapped(const void *pointer);

/* Whether a pointer from the program calls for EFAULT. Only low addresses and the kernel's half are
 * looked into, so that a good pointer costs no system call. */
static inline bool is_bad_address(const void *pointer)
{
    __asm__("" : "+r"(pointer));
    return __builtin_expect((intptr_t)pointer < LOW_ADDRESSES, 0) && is_unmapped(pointer);
}

/* The same for an argument that may be null. */
static inline bool is_bad_unless_null(const void *pointer)
{
    return !is_null(pointer) && is_bad_address(pointer);
}

/* Valgrind complains of system calls that it does not know, and turns vfork into fork. */
bool is_under_valgrind(void);

#define FD_LINK_BYTES 32
void fd_link(int fd, char link[FD_LINK_BYTES]);

/* What _FORTIFY_SOURCE calls on an overflow. */
extern void __chk_fail(void) __attribute__((noreturn));

#endif
