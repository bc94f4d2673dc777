/* Runs many workloads in one recording, each on the same empty volume. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "crashline.h"
#include "driver.h"

enum { FIELDS = 7, LINE_BYTES = 64, STALE_BYTE = 0xee, CALL_SECONDS_MAX = 60 };

static void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        give_up("There is no memory for the plan.");
    return memory;
}

/* Each field of `struct call` in turn, as text that ends in a NUL. */
struct call *read_plan(const char *path)
{
    struct stat status;
    int fd = open(path, O_RDONLY);
    if (fd < 0 || fstat(fd, &status) != 0)
        give_up("The plan cannot be opened: %s.", strerror(errno));
    char *text = allocate(status.st_size + FIELDS);
    if (read(fd, text, status.st_size) != status.st_size)
        give_up("The plan cannot be read.");
    close(fd);
    struct call *calls = allocate((status.st_size / FIELDS + 2) * sizeof *calls);
    const char *next = text;
    for (struct call *call = calls; next < text + status.st_size; call++) {
        const char *fields[FIELDS];
        for (int i = 0; i < FIELDS; i++) {
            fields[i] = next;
            next += strlen(next) + 1;
        }
        long numbers[FIELDS];
        for (int i = 3; i < FIELDS; i++)
            numbers[i] = strtol(fields[i], NULL, 10);
        *call = (struct call){fields[0], fields[1], fields[2], numbers[3], {numbers[4], numbers[5]},
                              numbers[6]};
    }
    return calls; /* NOLINT(clang-analyzer-unix.Malloc): the calls point into `text` */
}

char *map_pool(const char *pool, size_t bytes)
{
    int fd = open(pool, O_RDWR);
    char *start =
        fd < 0 ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED)
        give_up("The pool cannot be mapped: %s.", strerror(errno));
    close(fd);
    return start;
}

/* Free blocks are not zero, so that a file that shows one gives itself away. */
int prepare(const char *pool, size_t bytes)
{
    struct simurgh_cause cause;
    memset(map_pool(pool, bytes), STALE_BYTE, bytes);
    if (simurgh_mkfs(pool, bytes, SIMURGH_OVERWRITE, &cause) != 0)
        give_up("The volume cannot be made: %s.", cause.text);
    struct user user;
    user_mount(&user, pool);
    int error = simurgh_utimens(user.volume, AT_FDCWD, ".", NULL, 0);
    user_unmount(&user);
    return error != 0;
}

/* Leaves no store of the last workload undecided. A DAX device has no msync. */
void restore(char *start, const char *empty, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += LINE_BYTES)
        if (memcmp(start + at, empty + at, LINE_BYTES) != 0)
            memcpy(start + at, empty + at, LINE_BYTES);
    if (msync(start, bytes, MS_SYNC) == 0)
        return;
    for (size_t at = 0; at < bytes; at += LINE_BYTES)
        __asm__ volatile("clflushopt %0" : "+m"(start[at]));
    __asm__ volatile("sfence" : : : "memory");
}

/* Every call is one marked operation, and so is the `reset` that starts a workload. */
int run_plan(const char *pool, size_t bytes, const char *plan, const char *results)
{
    struct call *calls = read_plan(plan);
    int out = open(results, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (out < 0)
        give_up("The results cannot be written: %s.", strerror(errno));
    char *start = map_pool(pool, bytes);
    char *empty = memcpy(allocate(bytes), start, bytes);
    struct user user = {0};
    for (const struct call *call = calls; call->verb; call++) {
        long result = 0;
        alarm(CALL_SECONDS_MAX);
        CRASHLINE_OP_BEGIN(call->verb);
        if (strcmp(call->verb, "reset") == 0) {
            user_unmount(&user);
            restore(start, empty, bytes);
            user_mount(&user, pool);
        } else {
            result = perform(&user, call);
        }
        CRASHLINE_OP_END();
        if (dprintf(out, "%ld\n", result) < 0)
            give_up("The results cannot be written: %s.", strerror(errno));
    }
    user_unmount(&user);
    free(empty);
    free(calls);
    return 0;
}
