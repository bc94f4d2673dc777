/* Where pmemcheck or pmreorder differ from x86. Word 0 is A, and word LINE is B. */
#include <libpmem.h>
#include <libpmem2.h>

#include "requests.h"

static word in_dram;

static word *map_with_libpmem(const char *path)
{
    word *pool = pmem_map_file(path, 0, 0, 0, NULL, NULL);
    MUST(pool != NULL);
    return pool;
}

static void clflush(const volatile void *address)
{
    __asm__ volatile("clflush (%0)" : : "r"(address) : "memory");
}

static void clflushopt(const volatile void *address)
{
    __asm__ volatile("clflushopt (%0)" : : "r"(address) : "memory");
}

static int evict(const char *path)
{
    word *pool = map_with_libpmem(path);
    pool[LINE] = 1;
    pool[0] = 1;
    pmem_persist((void *)&pool[0], 8);
    pmem_persist((void *)&pool[LINE], 8);
    return 0;
}

static int nodrain(const char *path)
{
    word *pool = map_with_libpmem(path);
    pool[0] = 1; /* nodrain A */
    pmem_flush((void *)&pool[0], 8);
    pool[LINE] = 1; /* nodrain B */
    pmem_flush((void *)&pool[LINE], 8);
    return pmem_unmap((void *)pool, PAGE);
}

static int twolines(const char *path)
{
    word *pool = map_with_libpmem(path);
    pool[0] = 1;
    pool[LINE] = 1;
    pmem_persist((void *)pool, 128);
    return 0;
}

static int opt_then_clflush(const char *path)
{
    word *pool = map_registered(path);
    pool[0] = 1; /* opt_then_clflush A */
    pool[LINE] = 1;
    clflushopt(&pool[0]);
    clflush(&pool[LINE]);
    return 0;
}

static void *only_fence(void *unused)
{
    sfence();
    return unused;
}

static int other_thread_fence(const char *path)
{
    word *pool = map_registered(path);
    pool[0] = 1; /* other_thread_fence A */
    clflushopt(&pool[0]);
    in_thread(only_fence, NULL);
    return 0;
}

static int read_into(const char *path)
{
    word *pool = map_registered(path);
    return read(open_pool("/proc/self/exe", O_RDONLY), (void *)pool, 8) != 8; /* read_into A */
}

static int x87(const char *path)
{
    word *pool = map_registered(path);
    __asm__ volatile("fld1; fstpt (%0)" : : "r"(pool) : "memory"); /* x87 A */
    return 0;
}

static int x87_float(const char *path)
{
    word *pool = map_registered(path);
    __asm__ volatile("fld1; fstps (%0)" : : "r"(pool) : "memory"); /* x87_float A */
    return 0;
}

static int straddle(const char *path)
{
    word *pool = map_registered(path);
    __asm__ volatile("movq $-1, 60(%0)" : : "r"(pool) : "memory"); /* straddle A */
    persist(&pool[0]);
    return 0;
}

static int midline_flush(const char *path)
{
    word *pool = map_registered(path);
    pool[0] = 1;
    pool[LINE] = 1; /* midline_flush B */
    persist(&pool[LINE / 2]);
    return 0;
}

static int movnt(const char *path)
{
    word *pool = map_registered(path);
    __asm__ volatile("movnti %1, (%0)" : : "r"(pool), "r"(1UL) : "memory");
    sfence();
    return 0;
}

static int opt_then_lock(const char *path)
{
    word *pool = map_registered(path);
    pool[0] = 1;
    clflushopt(&pool[0]);
    __atomic_fetch_add(&in_dram, 1, __ATOMIC_SEQ_CST);
    return 0;
}

static int raw_msync(const char *path)
{
    word *pool = map_registered(path);
    pool[0] = 1;
    return msync((void *)pool, 8, MS_SYNC);
}

static int sameline(const char *path)
{
    word *pool = map_registered(path);
    pool[0] = 1;
    pool[1] = 1;
    persist(pool);
    return 0;
}

static int wide(const char *path)
{
    word *pool = map_registered(path);
    __asm__ volatile("vpcmpeqd %%ymm0, %%ymm0, %%ymm0; vmovdqu %%ymm0, (%0)"
                     :
                     : "r"(pool)
                     : "memory", "xmm0");
    persist(pool);
    return 0;
}

static int forks(const char *path)
{
    word *pool = map_registered(path);
    pool[0] = 1;
    if (fork() == 0) {
        persist(&pool[0]);
        _exit(0);
    }
    wait(NULL);
    pool[LINE] = 1;
    persist(&pool[LINE]);
    return 0;
}

static int cas16(const char *path)
{
    word *pool = map_registered(path);
    uint64_t low = 0;
    uint64_t high = 0;
    __asm__ volatile("lock cmpxchg16b (%2)"
                     : "+a"(low), "+d"(high)
                     : "r"(pool), "b"(1UL), "c"(1UL)
                     : "memory", "cc");
    persist(pool);
    return 0;
}

static int pmem2_offset(const char *path)
{
    struct pmem2_config *config;
    struct pmem2_source *source;
    struct pmem2_map *map;
    MUST(pmem2_config_new(&config) == 0 &&
         pmem2_source_from_fd(&source, open_pool(path, O_RDWR)) == 0);
    MUST(pmem2_config_set_required_store_granularity(config, PMEM2_GRANULARITY_PAGE) == 0);
    MUST(pmem2_config_set_offset(config, PAGE) == 0 && pmem2_map_new(&map, config, source) == 0);
    word *pool = pmem2_map_get_address(map);
    pool[1] = 1;
    pmem2_get_persist_fn(map)((void *)&pool[1], 8);
    return pmem2_map_delete(&map);
}

static int set_clean(const char *path)
{
    word *pool = map_registered(path);
    pool[0] = 1;
    ASK(SET_CLEAN, pool, 8);
    return 0;
}

static int opt_nofence(const char *path)
{
    word *pool = map_registered(path);
    pool[0] = 1; /* opt_nofence A */
    clflushopt(pool);
    return 0;
}

static int marker_start(const char *path)
{
    word *pool = map_registered(path);
    pool[0] = 1;
    persist(&pool[0]);
    ASK(EMIT, "RESTART.BEGIN");
    pool[LINE] = 1;
    persist(&pool[LINE]);
    ASK(EMIT, "RESTART.END");
    return 0;
}

static int deep_sync(const char *path)
{
    word *pool = map_registered(path);
    pool[0] = 1;
    persist(pool);
    ASK(DEEP_SYNC, pool, 8);
    return 0;
}

MAIN(CASE(evict), CASE(nodrain), CASE(twolines), CASE(opt_then_clflush), CASE(other_thread_fence),
     CASE(read_into), CASE(x87), CASE(x87_float), CASE(straddle), CASE(midline_flush), CASE(movnt),
     CASE(opt_then_lock), CASE(raw_msync), CASE(sameline), CASE(wide), CASE(forks), CASE(cas16),
     CASE(pmem2_offset), CASE(set_clean), CASE(opt_nofence), CASE(marker_start), CASE(deep_sync))
