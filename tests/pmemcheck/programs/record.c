/* The program of logs/record-*: a flag promises a payload of four words in the next line. */
#include <libpmem.h>

#include "../../programs/testing.h"

static int publish(const char *path, int flushes)
{
    word *pool = pmem_map_file(path, 0, 0, 0, NULL, NULL);
    MUST(pool != NULL);
    for (int i = 0; i < 4; i++)
        pool[LINE + i] = 0xa0 + i;
    if (flushes)
        pmem_persist((void *)&pool[LINE], 32);
    pool[0] = 1;
    pmem_persist((void *)pool, 8);
    return 0;
}

static int good(const char *path)
{
    return publish(path, 1);
}

static int noflush(const char *path)
{
    return publish(path, 0);
}

static int check(const char *path)
{
    const word *pool = map_pool(path);
    for (uint64_t i = 0; pool[0] && i < 4; i++)
        if (pool[LINE + i] != 0xa0 + i)
            return 1;
    return 0;
}

MAIN(CASE(good), CASE(noflush), CASE(check))
