/* Consecutive 8-byte stores, persisted a line at a time.
 *
 *   storeloop init POOL [BYTES]    storeloop run POOL [STORES]    storeloop check POOL
 */
#include "workload.h"

enum { LINE_WORDS = 8 };

/* In constant time, so that the harness's own growth shows: the first line is a prefix. */
int check_pool(const char *path)
{
    uint64_t words[LINE_WORDS];
    int fd = open(path, O_RDONLY);
    require(fd >= 0 && read(fd, words, sizeof words) == sizeof words, path);
    close(fd);
    int broken = 0;
    for (uint64_t i = 0; i < LINE_WORDS; i++)
        broken |= words[i] != 0 && (words[i] != i + 1 || (i > 0 && words[i - 1] == 0));
    return broken;
}

static int fill(const char *path, uint64_t stores)
{
    volatile uint64_t *words = map_for_writing(path);
    for (uint64_t done = 1; done <= stores; done++) {
        words[done - 1] = done;
        if (done % LINE_WORDS == 0)
            pmem_persist((const void *)&words[done - LINE_WORDS], LINE_WORDS * sizeof *words);
    }
    return 0;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    if (is(argv[1], "init"))
        return create_pool(argv[2], number_or(argv[3], 8 << 20));
    return is(argv[1], "run") ? fill(argv[2], number_or(argv[3], 1000000)) : check_pool(argv[2]);
}
