/* A value published by a flag.    record write|check POOL
 * -DFIXED is the correct twin. -DSECOND adds a second record with the same bug.
 * -DSCRATCH adds stores that nothing reads. */
#include <fcntl.h>
#include <immintrin.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { FLAG = 0, VALUE = 8, SECOND_RECORD = 16, SCRATCH_AREA = 32 };

static void persist(volatile uint64_t *place)
{
    _mm_clflush((void *)place);
    _mm_sfence();
}

static void publish(volatile uint64_t *record)
{
#ifdef SCRATCH
    for (int line = 0; line < 4; line++)
        record[SCRATCH_AREA + 8 * line] = 1;
#endif
    record[VALUE] = 42;
#ifdef FIXED
    persist(&record[VALUE]);
#endif
    record[FLAG] = 1;
    persist(&record[FLAG]);
    persist(&record[VALUE]);
#ifdef SECOND
    record[SECOND_RECORD + VALUE] = 42;
    record[SECOND_RECORD + FLAG] = 1;
    persist(&record[SECOND_RECORD + FLAG]);
#endif
}

static int is_broken(const volatile uint64_t *record)
{
    return record[FLAG] && record[VALUE] != 42;
}

int main(int argc, char **argv)
{
    int fd = open(argv[argc - 1], O_RDWR);
    volatile uint64_t *pool = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (strcmp(argv[1], "check") == 0)
        return is_broken(pool) || is_broken(pool + SECOND_RECORD);
    publish(pool);
    return 0;
}
