/* What the test programs share. Most are run as `program POOL CASE`. */
#ifndef TESTING_H
#define TESTING_H

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

typedef volatile uint64_t word;

enum { LINE = 8, PAGE = 4096 }; /* words in a line, and bytes in a page */

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), _exit(99)))

static inline int open_pool(const char *path, int flags)
{
    int fd = open(path, flags, 0644);
    MUST(fd >= 0);
    return fd;
}

static inline word *map_range(int fd, size_t bytes, off_t offset, int flags)
{
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, offset);
    MUST(start != MAP_FAILED);
    return (word *)start;
}

static inline word *map_pool(const char *path)
{
    int fd = open_pool(path, O_RDWR);
    word *pool = map_range(fd, lseek(fd, 0, SEEK_END), 0, MAP_SHARED);
    close(fd);
    return pool;
}

/* The kernel's own word for it, which no tool or preloaded library can stand in for. */
static inline bool has_synchronous_mapping(void)
{
    FILE *maps = fopen("/proc/self/smaps", "r");
    MUST(maps);
    bool found = false;
    for (char line[512]; !found && fgets(line, sizeof line, maps);)
        found = strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " sf");
    fclose(maps);
    return found;
}

static inline void clwb(const volatile void *address)
{
    __asm__ volatile("clwb (%0)" : : "r"(address) : "memory");
}

static inline void sfence(void)
{
    __asm__ volatile("sfence" : : : "memory");
}

static inline void persist(const volatile void *address)
{
    clwb(address);
    sfence();
}

static inline void in_thread(void *(*function)(void *), const volatile void *argument)
{
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, function, (void *)argument) == 0);
    pthread_join(thread, NULL);
}

/* An audit's images are no crash states, so its runs log nothing. Only they have a shifted clock.
 */
static inline void log_line(const char *text)
{
    const char *shift = getenv("CRASHLINE_CLOCK_SHIFT");
    if (shift && strcmp(shift, "0") != 0)
        return;
    int fd = open_pool("log", O_WRONLY | O_APPEND | O_CREAT);
    struct iovec parts[] = {{(void *)text, strlen(text)}, {(void *)"\n", 1}};
    MUST(writev(fd, parts, 2) > 0);
    close(fd);
}

struct test_case {
    const char *name;
    int (*run)(const char *path);
};

/* The pool may also come last, as it does for a checker. */
static inline int run_case(const struct test_case *cases, size_t count, int argc, char **argv)
{
    for (size_t i = 0; argc >= 3 && i < count; i++)
        for (int at = 1; at <= 2; at++)
            if (strcmp(argv[at], cases[i].name) == 0)
                return cases[i].run(argv[3 - at]);
    return 98;
}

#define CASE(function) {#function, function}
#define MAIN(...)                                                                                  \
    int main(int argc, char **argv)                                                                \
    {                                                                                              \
        const struct test_case cases[] = {__VA_ARGS__};                                            \
        return run_case(cases, sizeof cases / sizeof *cases, argc, argv);                          \
    }

#endif
