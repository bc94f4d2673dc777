/* Temporary files, which the C library would make with its own internal calls. */
#include "session.h"

#include <sys/random.h>
#include <time.h>

#define PATTERN "XXXXXX"
#define PATTERN_BYTES 6

/* Seeded by the kernel once, and mixed with the clock, so that a child of fork gets other names. */
static uint64_t random_word(void)
{
    static uint64_t state;
    uint64_t seed = 0;
    struct timespec now;
    if (!LOAD(state) && getrandom(&seed, sizeof seed, GRND_NONBLOCK) != sizeof seed)
        seed = getpid();
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t word = __atomic_add_fetch(&state, seed + now.tv_nsec + 1, __ATOMIC_RELAXED);
    for (int round = 0; round < 2; round++)
        word = (word ^ word >> 32) * 0x9e3779b97f4a7c15UL;
    return word >> 16;
}

/* Tries random names until one is new. Makes a directory if `flags` has O_DIRECTORY. */
static int make_temporary(char *path, int suffix_bytes, int flags)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    long start = (long)strlen(path) - suffix_bytes - PATTERN_BYTES;
    if (suffix_bytes < 0 || start < 0 || memcmp(path + start, PATTERN, PATTERN_BYTES) != 0)
        return libc_result(-EINVAL);
    for (int attempt = 0; attempt < TMP_MAX; attempt++) {
        uint64_t random = random_word();
        for (int i = 0; i < PATTERN_BYTES; i++, random /= sizeof letters - 1)
            path[start + i] = letters[random % (sizeof letters - 1)];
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
    return make_temporary(path, suffix_bytes, flags & ~O_DIRECTORY);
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
    return make_temporary(path, 0, O_DIRECTORY) == 0 ? path : NULL;
}

EXPORT FILE *tmpfile(void)
{
    char path[] = P_tmpdir "/tmpf" PATTERN;
    if (!is_configured() || strcmp(prefix, P_tmpdir) != 0)
        return HOST(tmpfile)();
    int fd = mkstemp(path);
    if (fd < 0)
        return NULL;
    unlink(path);
    FILE *stream = fdopen(fd, "w+");
    if (!stream)
        close(fd);
    return stream;
}

ALSO_NAMED(tmpfile64, tmpfile);
ALSO_NAMED(mkostemps64, mkostemps);
ALSO_NAMED(mkostemp64, mkostemp);
ALSO_NAMED(mkstemps64, mkstemps);
ALSO_NAMED(mkstemp64, mkstemp);
