/* The LD_PRELOAD layer: calls on paths under the prefix, and on the descriptors that they return,
 * go to libsimurghfs. All others go to the C library.
 *
 * Throughout, `fd` is a number as the program knows it, and `file` a descriptor of the library.
 */
#ifndef SIMURGH_PRELOAD_H
#define SIMURGH_PRELOAD_H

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
#include <sys/single_threaded.h>
#include <unistd.h>

#include "simurghfs.h"

#define EXPORT __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))
#define PAGE_BYTES 4096UL
#define MAX_TRANSFER_BYTES 0x7ffff000UL /* as on Linux */

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), (value), __ATOMIC_RELEASE)
#define MIN(a, b) ((a) < (b) ? (a) : (b))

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

/* The headers promise that some pointers are not NULL, but programs pass that to get EFAULT. */
static inline bool is_null(const void *pointer)
{
    __asm__("" : "+r"(pointer));
    return !pointer;
}

/* From the library's convention to the C library's. */
static inline long answer(long result)
{
    if (result >= 0)
        return result;
    errno = (int)-result;
    return -1;
}

/* What _FORTIFY_SOURCE calls on an overflow. */
extern void __chk_fail(void) __attribute__((noreturn));

/* session.c */

/* NULL until the first path under the prefix, and for good if the pool cannot be mounted. */
extern struct simurgh *volume;
extern char prefix[];
extern size_t prefix_length; /* 0 if there is no volume to show */

/* For calls on a path, which may find that the pool could not be mounted. */
#define CARRY(function, ...) answer(volume ? function(volume, __VA_ARGS__) : -EIO)

/* Whether there is a volume to show. */
bool is_configured(void);
/* Takes over the last program's descriptors and working directory. */
void inherit_once(void);
void mount_once(void);
/* The library's own calls on the pool come here too, and must go to the host. */
bool is_mounting(void);

/* One lock guards the layer's tables. It is recursive, for the library's own calls and for signal
 * handlers, and costs nothing in a process with one thread. Nothing may allocate under it. */
extern unsigned guard_depth;
#define UNLOCKED (-1)
int guard_lock(void);
void guard_unlock(int cancel_state);

static inline int guard_enter(void)
{
    int state = __libc_single_threaded ? UNLOCKED : guard_lock();
    guard_depth++;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return state;
}

static inline void guard_leave(const int *state)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    guard_depth--;
    if (*state != UNLOCKED)
        guard_unlock(*state);
}

/* Holds the lock to the end of the block. */
#define GUARDED UNUSED __attribute__((cleanup(guard_leave))) int guard_state = guard_enter()

/* numbers.c */

#define MAX_NUMBERS (1 << 20)

/* What a number is: the host's, one that we keep for the next open, or one of our descriptors. */
enum { HOSTS, SPARE, RESERVED, CLOSES_ON_EXEC = SIMURGH_OPEN_MAX, IN_USE = 2 * SIMURGH_OPEN_MAX };

enum sharing { PRIVATE, BECOMING_SHARED, SHARED };

/* What POSIX calls an open file description. There is one for each descriptor of the library. */
struct description {
    uint32_t numbers; /* that refer to it */
    uint32_t movers;  /* threads that are using a private position */
    enum sharing sharing;
    int first_number; /* while it becomes shared */
    struct simurgh_owner owner;
};

extern uint16_t numbers[MAX_NUMBERS];
extern int numbers_end;
extern struct description descriptions[SIMURGH_OPEN_MAX];

/* True of a spare number too, on which the library then gives EBADF. */
static inline bool is_ours(int fd)
{
    return (unsigned)fd < MAX_NUMBERS && LOAD(numbers[fd]) != HOSTS;
}

/* The library's descriptor for a number that is ours, or -1. */
static inline int inner(int fd)
{
    unsigned entry = LOAD(numbers[fd]);
    return entry & IN_USE ? (int)(entry % SIMURGH_OPEN_MAX) : -1;
}

/* A new descriptor of the kernel's with FD_CLOEXEC, on which reads and writes fail. */
int stand_in_new(const char *label);
int number_reserve(void);
/* Gives a reserved number to the library's descriptor. If that is an error, returns it. */
int number_install(int fd, int file, bool closes_on_exec);
/* Notes that the kernel's number stands for the file. */
void number_adopt(int fd, int file, bool closes_on_exec);
/* Notes that it does no longer, and leaves the kernel's descriptor as it is. */
void number_forget(int fd);
int number_duplicate(int fd, int lowest, bool closes_on_exec);
int number_set_flags(int fd, bool closes_on_exec);

/* inheritance.c */

#define LABEL_BYTES 128

/* A name for a stand-in, by which the next program can open the same file. */
int label_write(int file, uint32_t owner, char label[LABEL_BYTES]);
/* Opens the file whose stand-in a link in /proc leads to, or returns a negative number. */
int label_open(int dir, const char *link, uint32_t *owner);
/* Lets the kernel share descriptions with other processes: all, or those that outlast exec. */
int descriptions_share(bool all);
/* Call before a program is started, and pass `*bequest` to bequest_end afterwards. */
int bequest_begin(bool replaces_us, int *bequest);
void bequest_end(int bequest);
void descriptors_inherit(void);

/* routes.c */

/* What a call does about a symbolic link at the end of its path. */
enum ending {
    FOLLOWS,
    CREATES,  /* follows it, and may make its target */
    EXAMINES, /* follows it only before a slash */
    CHANGES,  /* works on the name itself */
};

/* Where a call goes, and its arguments in the terms of that side. */
struct route {
    bool ours, final;
    int dir;
    const char *path;
    int flags; /* AT_EMPTY_PATH if the path turned out to name a descriptor */
    int given_dir;
    const char *given_path;
    enum ending ending;
    char resolved[PATH_MAX];
};

void route_carefully(struct route *to);

/* Decides the usual case, a plain path into a mounted volume, without a call. */
static inline __attribute__((always_inline)) void route_start(struct route *to, int dir,
                                                              const char *path, enum ending ending)
{
    to->final = false;
    to->dir = to->given_dir = dir;
    to->given_path = path;
    to->flags = 0;
    to->ending = ending;
    size_t same = 0;
    if (LOAD(volume) && !is_null(path))
        while (same < prefix_length && path[same] == prefix[same])
            same++;
    to->ours = same && same == prefix_length && path[same] == '/';
    to->path = to->ours ? path + same : path;
    if (!to->ours)
        route_carefully(to);
}

/* After a call has failed with errno: whether its path crosses to the other side, and so has a new
 * route. Keeps errno. */
bool route_again(struct route *to);
/* For calls that cannot simply be tried. Mounts the volume if so. */
bool is_in_volume(int dir, const char *path, enum ending ending);
/* The prefix without symbolic links. */
const char *real_prefix(void);

static inline enum ending ending_of(int at_flags)
{
    return at_flags & AT_SYMLINK_NOFOLLOW ? EXAMINES : FOLLOWS;
}

/* The value of one of two expressions, in which `to` is the route. Each is -1 on failure. */
#define ROUTED(dir, path, ending, on_volume, on_host)                                              \
    __extension__({                                                                                \
        struct route to;                                                                           \
        long outcome;                                                                              \
        route_start(&to, dir, path, ending);                                                       \
        do                                                                                         \
            outcome = to.ours ? (on_volume) : (on_host);                                           \
        while (outcome == -1 && route_again(&to));                                                 \
        outcome;                                                                                   \
    })

/* working_directory.c */

extern int working_directory; /* the library's descriptor, or -1 if it is on the host */

void working_directory_inherit(void);
/* After the C library has changed the kernel's by itself. */
void working_directory_left(void);
/* The absolute path of one of the library's directories. */
int directory_path(int file, char path[PATH_MAX]);

/* lock_calls.c */

extern struct simurgh_owner process_owner; /* of this process's POSIX locks, once it takes one */

/* Makes sure that the description has an owner. */
int description_own(int file);
int lock_range(int fd, int command, struct flock *range);
/* Closing any descriptor of a file releases the process's locks on it. */
void locks_release(int file);

/* mapping_calls.c */

/* A new file in the kernel's memory with a copy of that range, at its start. */
int copy_to_memory(int file, off_t offset, size_t length, const char *name);

/* stdio.c and programs.c */

void stdio_divert(void);
void programs_configure(void);
/* The value of SIMURGH_POOL_ID that programs are started with, or room for one. */
char *programs_pool_id(void);
/* Warns if the program will not see the volume. */
void program_check(const char *path);
/* Looks for a program as execvp does. */
int program_find(const char *name, char path[PATH_MAX]);
/* The environment, with what the next program needs to see the volume. */
int with_environment(char *const given[], int (*start)(char *const environment[], void *context),
                     void *context);

#endif
