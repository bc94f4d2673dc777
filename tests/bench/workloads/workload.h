/* What the benchmark's programs share. Each is a workload and its checker, and built with -shared
 * exports check_pool, which returns 0 for a consistent image. */
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include <fcntl.h>
#include <libpmem.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int check_pool(const char *path);

static inline void require(int holds, const char *what)
{
    if (!holds) {
        perror(what);
        exit(2);
    }
}

static inline int is(const char *argument, const char *word)
{
    return strcmp(argument, word) == 0;
}

static inline uint64_t number_or(const char *argument, uint64_t otherwise)
{
    return argument ? strtoull(argument, NULL, 10) : otherwise;
}

/* For a peer that does not say how often it ran the checker. */
static inline void count_call(void)
{
    const char *tally = getenv("COUNT_CALLS_IN");
    if (tally)
        require(write(open(tally, O_WRONLY | O_APPEND), ".", 1) == 1, tally);
}

static inline int create_pool(const char *path, uint64_t bytes)
{
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    require(fd >= 0 && ftruncate(fd, (off_t)bytes) == 0, path);
    return close(fd);
}

static inline void *map_for_writing(const char *path)
{
    void *pool = pmem_map_file(path, 0, 0, 0, NULL, NULL);
    require(pool != NULL, path);
    return pool;
}

static inline void *map_for_reading(const char *path, size_t bytes)
{
    int fd = open(path, O_RDONLY);
    void *pool = mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0);
    require(pool != MAP_FAILED, path);
    close(fd);
    return pool;
}

#endif
