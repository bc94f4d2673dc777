/* Correct uses of libpmem, libpmem2 and libpmemobj. */
#include <libpmem.h>
#include <libpmem2.h>
#include <libpmemobj.h>

#include "../../programs/testing.h"

static const size_t SIZES[] = {1, 7, 20, 64, 100, 255, 256, 1000, 4097};
static char source[8192] = "some bytes";

static int with_libpmem(const char *path)
{
    size_t bytes;
    char *pool = pmem_map_file(path, 1 << 20, PMEM_FILE_CREATE, 0644, &bytes, NULL);
    MUST(pool != NULL);
    for (size_t i = 0; i < sizeof SIZES / sizeof *SIZES; i++) {
        char *at = pool + i * 8200 + i;
        pmem_memcpy_persist(at, source, SIZES[i]);
        pmem_memset_nodrain(at, 1, SIZES[i]);
        pmem_drain();
        pmem_memmove_persist(at + 3, at, SIZES[i]);
        memcpy(at, source, SIZES[i]);
        pmem_persist(at, SIZES[i]);
        memset(at, 2, SIZES[i]);
        MUST(pmem_msync(at, SIZES[i]) == 0);
    }
    return pmem_unmap(pool, bytes);
}

static int with_libpmem2(const char *path)
{
    struct pmem2_config *config;
    struct pmem2_source *file;
    struct pmem2_map *map;
    int fd = open_pool(path, O_RDWR | O_CREAT);
    MUST(ftruncate(fd, 1 << 20) == 0);
    MUST(pmem2_config_new(&config) == 0 && pmem2_source_from_fd(&file, fd) == 0);
    MUST(pmem2_config_set_required_store_granularity(config, PMEM2_GRANULARITY_PAGE) == 0);
    MUST(pmem2_map_new(&map, config, file) == 0);
    char *pool = pmem2_map_get_address(map);
    for (size_t i = 0; i < sizeof SIZES / sizeof *SIZES; i++) {
        char *at = pool + i * 8200 + i;
        pmem2_get_memcpy_fn(map)(at, source, SIZES[i], 0);
        pmem2_get_memset_fn(map)(at, 1, SIZES[i], PMEM2_F_MEM_NODRAIN | PMEM2_F_MEM_NONTEMPORAL);
        pmem2_get_drain_fn(map)();
        at[0] = 2;
        pmem2_get_persist_fn(map)(at, 1);
    }
    return pmem2_map_delete(&map);
}

struct root {
    PMEMmutex lock;
    PMEMoid objects[4];
    uint64_t count;
};

static void change(PMEMobjpool *pool, size_t bytes, int aborts)
{
    struct root *root = pmemobj_direct(pmemobj_root(pool, sizeof *root));
    TX_BEGIN_PARAM(pool, TX_PARAM_MUTEX, &root->lock, TX_PARAM_NONE)
    {
        PMEMoid *slot = &root->objects[root->count % 4];
        TX_ADD_DIRECT(slot);
        TX_ADD_FIELD_DIRECT(root, count);
        pmemobj_tx_free(*slot);
        *slot = pmemobj_tx_alloc(bytes, 1);
        memcpy(pmemobj_direct(*slot), source, bytes);
        root->count++;
        if (aborts)
            pmemobj_tx_abort(-1);
    }
    TX_END
}

static void *work(void *pool)
{
    for (size_t i = 0; i < sizeof SIZES / sizeof *SIZES; i++) {
        change(pool, SIZES[i], i % 4 == 3);
        PMEMoid atomic;
        MUST(pmemobj_zalloc(pool, &atomic, SIZES[i] * 100, 2) == 0);
        MUST(pmemobj_realloc(pool, &atomic, SIZES[i], 2) == 0);
        pmemobj_free(&atomic);
        sched_yield();
    }
    return NULL;
}

static int with_libpmemobj(const char *path)
{
    pmemobj_ctl_set(NULL, "sds.at_create", &(int){0});
    PMEMobjpool *pool = pmemobj_create(path, "lint", 8 * PMEMOBJ_MIN_POOL, 0644);
    MUST(pool != NULL);
    change(pool, 1, 0);
    pmemobj_close(pool);
    pool = pmemobj_open(path, "lint");
    pthread_t thread;
    MUST(pool != NULL && pthread_create(&thread, NULL, work, pool) == 0);
    work(pool);
    pthread_join(thread, NULL);
    pmemobj_close(pool);
    return 0;
}

MAIN(CASE(with_libpmem), CASE(with_libpmem2), CASE(with_libpmemobj))
