/* The program through which `crashline fs test` uses the library: to make a workload's calls, and
 * to recover and print a crash image. harness/crashline/fs/campaign/driver.py is its other half. */
#ifndef CRASHLINE_DRIVER_H
#define CRASHLINE_DRIVER_H

#include <stdbool.h>

#include "simurghfs.h"

enum { DESCRIPTORS_MAX = 16 };

/* The time that every call stamps. As it stands still, stamps add no crash states of their own. */
#define STAMP_SECONDS 1000000000L

/* One line of a workload. A first path that is empty stands for `descriptor`. */
struct call {
    const char *verb, *path, *other;
    long descriptor, numbers[2], seed;
};

/* One process's use of a volume. */
struct user {
    const char *pool;
    struct simurgh *volume;
    int descriptors[DESCRIPTORS_MAX + 1];
};

/* main.c */

__attribute__((noreturn, format(printf, 1, 2))) void give_up(const char *format, ...);

/* calls.c */

/* Mounts as root, whoever runs the program. Gives up if the pool is refused. */
void user_mount(struct user *user, const char *pool);
void user_unmount(struct user *user);
/* A negative errno, or what spec/fs-workloads.md says that the call returns. */
long perform(struct user *user, const struct call *call);

/* plan.c */

/* Reads a whole file of calls. The last has no verb. */
struct call *read_plan(const char *path);
char *map_pool(const char *pool, size_t bytes);
void restore(char *start, const char *empty, size_t bytes);
int prepare(const char *pool, size_t bytes);
int run_plan(const char *pool, size_t bytes, const char *plan, const char *results);

/* inspect.c */

int inspect(const char *pool, size_t bytes);
/* The same for a volume that stays in use, so that no recovery covers up what a helper left.
 * Returns the text. With `only_looks` it changes and checks nothing. */
char *inspect_in_use(struct user *user, size_t bytes, bool only_looks, size_t *length);

/* plug.c */

int run_until_unplugged(const char *pool, const char *plan, const char *device);

#endif
