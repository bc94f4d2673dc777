/* Workloads that are too long to search in trace order, and checkers that hang or dawdle. */
#include "testing.h"

enum { DATA = 0, COUNT = LINE, POINTER = 2 * LINE, READY = 3 * LINE, STEPS = 1000 };

static void step(word *pool, uint64_t number)
{
    pool[DATA] = number;
    persist(&pool[DATA]);
    pool[COUNT] = number;
    persist(&pool[COUNT]);
}

static void careless_step(word *pool, uint64_t number)
{
    pool[DATA] = number; /* never flushed */
    pool[COUNT] = number;
    persist(&pool[COUNT]);
}

static int count(const char *path)
{
    word *pool = map_pool(path);
    int is_careless = getenv("CARELESS") != NULL;
    for (uint64_t number = 1; number <= STEPS; number++)
        (is_careless && number == STEPS * 9 / 10 ? careless_step : step)(pool, number);
    return 0;
}

/* Each round can lose the pointer and keep the flag. After them comes another bug. */
static int publish(const char *path)
{
    word *pool = map_pool(path);
    for (uint64_t round = 1; round <= 20; round++) {
        pool[POINTER] = round; /* overtaken */
        pool[READY] = round;
        clwb(&pool[POINTER]);
        persist(&pool[READY]);
    }
    careless_step(pool, 1);
    return 0;
}

static int check(const char *path)
{
    word *pool = map_pool(path);
    return pool[COUNT] > pool[DATA];
}

static int print(const char *path)
{
    word *pool = map_pool(path);
    return printf("%lu\n", pool[COUNT]) < 0;
}

static void hang_if(int is_bad)
{
    if (!is_bad)
        return;
    for (int tenths = 0;; tenths++) {
        usleep(100000);
        if (tenths == 15)
            log_line("waited long");
    }
}

static int hang(const char *path)
{
    word *pool = map_pool(path);
    log_line("began");
    hang_if(pool[READY] > pool[POINTER]);
    return check(path);
}

/* It needs no lost store for that. */
static int hang_in_order(const char *path)
{
    log_line("began");
    hang_if(map_pool(path)[COUNT] % 2 == 1);
    return print(path);
}

/* It hangs in one place, and is merely slow in another. */
static int dawdle(const char *path)
{
    word *pool = map_pool(path);
    while (pool[READY] > pool[POINTER])
        pause();
    if (pool[COUNT] > pool[DATA])
        usleep(700000);
    return 0;
}

MAIN(CASE(count), CASE(publish), CASE(check), CASE(print), CASE(hang), CASE(hang_in_order),
     CASE(dawdle))
