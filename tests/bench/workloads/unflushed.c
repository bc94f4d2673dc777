/* Toggles a flag durably, beside stores that are never flushed and that the checker never reads.
 *
 *   unflushed init|check POOL    unflushed plain|lock|counter|lines POOL TOGGLES
 *
 * `lock` holds a mutex in the pool around each toggle, `counter` counts them in the pool, and
 * `lines` marks a new cache line for each.
 */
#include <pthread.h>

#include "workload.h"

enum { POOL_BYTES = 8 << 20, MARKS_MAX = 100000 };

struct line {
    _Alignas(64) volatile uint64_t value;
};

struct pool {
    struct line flag, counter;
    pthread_mutex_t mutex;
    struct line marks[MARKS_MAX];
};

int check_pool(const char *path)
{
    const struct pool *pool = map_for_reading(path, sizeof *pool);
    return pool->flag.value > 1;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    if (is(argv[1], "init"))
        return create_pool(argv[2], POOL_BYTES);
    if (is(argv[1], "check"))
        return check_pool(argv[2]);
    uint64_t toggles = number_or(argv[3], 1000);
    require(toggles <= MARKS_MAX, "too many toggles");
    int locks = is(argv[1], "lock"), counts = is(argv[1], "counter"), marks = is(argv[1], "lines");
    struct pool *pool = map_for_writing(argv[2]);
    for (uint64_t i = 0; i < toggles; i++) {
        if (locks)
            pthread_mutex_lock(&pool->mutex);
        if (counts)
            pool->counter.value++;
        if (marks)
            pool->marks[i].value = 1;
        pool->flag.value = !pool->flag.value;
        pmem_persist((void *)&pool->flag, sizeof pool->flag);
        if (locks)
            pthread_mutex_unlock(&pool->mutex);
    }
    return 0;
}
