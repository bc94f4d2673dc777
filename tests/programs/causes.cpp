// Addresses in a pool, flushes of other memory, and code that only some processors run.
#include <immintrin.h>
#include <libpmem2.h>
#include <new>

#include "testing.h"

struct Shape {
    [[nodiscard]] virtual long area() const { return 36; } // the vtable
};

[[gnu::noipa]] static long area_of(const Shape *shape)
{
    return shape->area();
}

[[gnu::noipa]] static void put(word *place, uint64_t value)
{
    *place = value; // any value
}

static int store_object(const char *path)
{
    word *pool = map_pool(path);
    new ((void *)pool) Shape;
    persist(pool);
    return 0;
}

static int use_object(const char *path)
{
    word *pool = map_pool(path);
    return pool[0] && area_of((const Shape *)pool) != 36;
}

static int store_heap_address(const char *path)
{
    word *pool = map_pool(path);
    put(pool, (uint64_t)strdup(path));
    persist(pool);
    return 0;
}

static int store_pool_address(const char *path)
{
    word *pool = map_pool(path);
    pool[0] = (uint64_t)&pool[1]; // within the pool
    persist(pool);
    return 0;
}

static int follow_address(const char *path)
{
    word *pool = map_pool(path);
    return pool[0] && *(word *)pool[0];
}

// An address within the pool, a robust mutex's list, and a number that equals an address by chance.
static int store_harmless(const char *path)
{
    word *pool = map_pool(path);
    pool[0] = (uint64_t)&pool[1];
    persist(pool);
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    auto *mutex = (pthread_mutex_t *)&pool[LINE];
    MUST(pthread_mutex_init(mutex, &robust) == 0 && pthread_mutex_lock(mutex) == 0);
    persist(mutex);
    pthread_mutex_unlock(mutex);
    for (volatile uint64_t number = (uint64_t)path; number > 0; number = number >> 32) {
        put(pool, number);
        persist(pool);
    }
    return 0;
}

[[gnu::noipa]] static void flush(void *address)
{
    __asm__ volatile("clflush (%0)" : : "r"(address) : "memory");
}

static int wrong_address(const char *path)
{
    word *pool = map_pool(path);
    pool[0] = 1;
    flush((void *)&pool); // the pointer's own address
    pool[LINE] = 1;
    persist(&pool[LINE]);
    return 0;
}

static int check_order(const char *path)
{
    word *pool = map_pool(path);
    return pool[LINE] && !pool[0];
}

// Under Valgrind, whose library is preloaded, it uses more than a second of the processor.
static int check_dearly(const char *path)
{
    const char *preloaded = getenv("LD_PRELOAD");
    while (preloaded && strstr(preloaded, "vgpreload") && clock() < CLOCKS_PER_SEC * 11 / 10)
        ;
    return check_order(path);
}

#ifdef WITH_AVX512
[[gnu::target("avx512f"), gnu::noipa]] static void fill_wide(word *line)
{
    _mm512_stream_si512((__m512i *)line, _mm512_set1_epi64(1));
}
#endif

static int choose_path(const char *path)
{
    word *pool = map_pool(path);
#ifdef WITH_AVX512
    if (__builtin_cpu_supports("avx512f"))
        fill_wide(pool);
#endif
    pool[0] = 1;
    persist(pool);
    return 0;
}

static word *map_bytewise(const char *path)
{
    pmem2_config *config = nullptr;
    pmem2_source *source = nullptr;
    pmem2_map *map = nullptr;
    MUST(!pmem2_config_new(&config) && !pmem2_source_from_fd(&source, open_pool(path, O_RDWR)) &&
         !pmem2_config_set_required_store_granularity(config, PMEM2_GRANULARITY_BYTE) &&
         !pmem2_map_new(&map, config, source));
    return (word *)pmem2_map_get_address(map);
}

static int bytewise_buggy(const char *path)
{
    word *pool = map_bytewise(path);
    pool[LINE] = 1;
    pool[0] = 1;
    return 0;
}

static int bytewise_fixed(const char *path)
{
    word *pool = map_bytewise(path);
    pool[0] = 1;
    pool[LINE] = 1;
    return 0;
}

static int bytewise_check(const char *path)
{
    word *pool = map_bytewise(path);
    return pool[LINE] && !pool[0];
}

MAIN(CASE(store_object), CASE(use_object), CASE(store_heap_address), CASE(store_harmless),
     CASE(store_pool_address), CASE(follow_address), CASE(wrong_address), CASE(check_order),
     CASE(check_dearly), CASE(choose_path), CASE(bytewise_buggy), CASE(bytewise_fixed),
     CASE(bytewise_check))
