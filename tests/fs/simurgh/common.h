/* What the programs of this folder share. */
#ifndef TESTS_FS_COMMON_H
#define TESTS_FS_COMMON_H

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <simurghfs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROOT AT_FDCWD
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, 0))
#define OK(call) succeeded((call), __FILE__, __LINE__, #call)

/* Absent from the release library. */
extern void (*simurgh_step_hook)(const char *action, uint64_t subject) __attribute__((weak));

static struct simurgh *volume;
static char context[100];

static inline _Noreturn void fail(const char *file, int line, const char *what, long result)
{
    fprintf(stderr, "%s:%d: %s (%ld) %s\n", file, line, what, result, context);
    _exit(1);
}

static inline long succeeded(long result, const char *file, int line, const char *what)
{
    if (result < 0)
        fail(file, line, what, result);
    return result;
}

static inline uint64_t below(uint64_t *seed, uint64_t limit)
{
    *seed = *seed * 6364136223846793005UL + 1442695040888963407UL;
    return (*seed >> 32) * limit >> 32;
}

static inline void *shared_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

/* The child does not outlive a failed test. */
static inline pid_t fork_child(void)
{
    pid_t child = (pid_t)OK(fork());
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static inline int status_of(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child);
    return status;
}

static inline void put(const char *path, size_t size, off_t offset)
{
    static char text[20000];
    memset(text, path[strlen(path) - 1], size);
    int file = OK(simurgh_open(volume, ROOT, path, O_CREAT | O_WRONLY, 0644));
    CHECK(simurgh_pwrite(volume, file, text, size, offset) == (ssize_t)size);
    OK(simurgh_close(volume, file));
}

static inline uint64_t mix(uint64_t sum, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        sum = (sum ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3UL;
    return sum;
}

/* Of the first bytes of each run of data. */
static inline uint64_t digest_data(int file)
{
    uint64_t sum = 0;
    char text[4096];
    for (off_t at = 0; (at = simurgh_lseek(volume, file, at, SEEK_DATA)) >= 0; at += sizeof text) {
        ssize_t size = OK(simurgh_pread(volume, file, text, sizeof text, at));
        for (ssize_t i = 0; i < size; i += 61)
            sum += (uint64_t)text[i] * (at + i + 1);
    }
    return sum;
}

/* A digest of all below a directory, but for times and inode numbers. May remove it all too. */
static inline uint64_t digest(int parent, const char *path, bool removes)
{
    uint64_t total = 0;
    struct simurgh_stream *stream;
    struct simurgh_name name;
    int dir = OK(simurgh_open(volume, parent, path, O_RDONLY | O_DIRECTORY, 0));
    OK(simurgh_opendir(volume, dir, &stream));
    while (OK(simurgh_readdir(stream, &name))) {
        if (!strcmp(name.text, ".") || !strcmp(name.text, ".."))
            continue;
        struct stat status;
        char target[4096] = "";
        OK(simurgh_stat(volume, dir, name.text, &status, AT_SYMLINK_NOFOLLOW));
        uint64_t facts[] = {status.st_mode, status.st_nlink, status.st_size, 0};
        if (name.type != DT_LNK && (status.st_mode & 0700) < 0600 + 0100 * (name.type == DT_DIR))
            OK(simurgh_chmod(volume, dir, name.text, 0700, 0));
        if (name.type == DT_DIR) {
            facts[3] = digest(dir, name.text, removes);
        } else if (name.type == DT_LNK) {
            facts[3] = mix(0, target, OK(simurgh_readlink(volume, dir, name.text, target, 4096)));
        } else {
            int file = OK(simurgh_open(volume, dir, name.text, O_RDONLY, 0));
            facts[3] = digest_data(file);
            OK(simurgh_close(volume, file));
        }
        uint64_t sum = mix(1, name.text, strlen(name.text));
        for (size_t i = 0; i < COUNT(facts); i++)
            sum = (sum ^ facts[i] ^ sum >> 29) * 0x9e3779b97f4a7c15UL;
        total += sum;
        if (removes)
            OK(simurgh_unlink(volume, dir, name.text, name.type == DT_DIR ? AT_REMOVEDIR : 0));
    }
    simurgh_closedir(stream);
    OK(simurgh_close(volume, dir));
    return total;
}

static inline void print_problem(void *unused __attribute__((unused)), int is_damage,
                                 const char *text)
{
    fprintf(stderr, "%s: %s\n", is_damage ? "damage" : "leftover", text);
}

/* With no recovery in between the volume is clean, and the allocator has lost no block. */
static inline void unmount_and_check(const char *pool)
{
    struct statvfs space;
    struct simurgh_census census;
    OK(simurgh_statvfs(volume, &space));
    simurgh_unmount(volume);
    OK(simurgh_fsck(pool, print_problem, NULL, &census, NULL));
    CHECK(census.damage == 0 && census.leftovers == 0);
    CHECK(census.free_blocks == space.f_bfree);
}

#endif
