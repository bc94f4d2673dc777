/* A recovery that moves the first word to the second line with pwrite, and is not idempotent. */
#include "../programs/testing.h"

static int run(const char *path)
{
    word *pool = map_pool(path);
    pool[0] = 1;
    persist(pool);
    return 0;
}

static int recover(const char *path)
{
    int fd = open_pool(path, O_RDWR | O_DSYNC);
    uint64_t words[LINE + 1];
    MUST(pread(fd, words, sizeof words, 0) == sizeof words);
    words[LINE] += words[0];
    words[0] = 0;
    MUST(pwrite(fd, &words[LINE], 8, 64) == 8 && pwrite(fd, &words[0], 8, 0) == 8);
    return words[LINE] > 1;
}

MAIN(CASE(run), CASE(recover))
