/* Mapping and identifying a pool. */
#include "pool.h"

#include <errno.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include "dax.h"

bool is_tmpfs_file(int fd)
{
    struct stat status;
    struct statfs host;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && fstatfs(fd, &host) == 0 &&
           host.f_type == TMPFS_MAGIC;
}

/* libpmem2 gives out its functions only with a map of their granularity. They work at any address,
 * so a map of one byte will do. It is never deleted, since PMDK 1.12 leaks a thread-specific key
 * with each such map. */
static struct pmem2_map *one_byte_map(enum pmem2_granularity granularity)
{
    struct pmem2_source *source = NULL;
    struct pmem2_map *map = NULL;
    char *byte = malloc(1);
    if (byte && pmem2_source_from_anon(&source, 1) == 0)
        pmem2_map_from_existing(&map, source, byte, 1, granularity);
    pmem2_source_delete(&source);
    if (!map)
        free(byte);
    return map;
}

static struct pmem2_map *map_for_tmpfs, *map_for_dax;

static void make_map_for_tmpfs(void)
{
    map_for_tmpfs = one_byte_map(PMEM2_GRANULARITY_CACHE_LINE);
}

static void make_map_for_dax(void)
{
    map_for_dax = one_byte_map(caches_are_persistent() ? PMEM2_GRANULARITY_BYTE
                                                       : PMEM2_GRANULARITY_CACHE_LINE);
}

static void use_functions_of(struct pool *pool, struct pmem2_map *map)
{
    pool->by_page = pmem2_map_get_store_granularity(map) == PMEM2_GRANULARITY_PAGE;
    pool->flush = pmem2_get_flush_fn(map);
    pool->drain = pmem2_get_drain_fn(map);
    pool->copy = pmem2_get_memcpy_fn(map);
    pool->fill = pmem2_get_memset_fn(map);
}

static int map_source(struct pool *pool, struct pmem2_source *source, bool writable,
                      struct simurgh_cause *cause)
{
    size_t size = 0;
    struct pmem2_config *config = NULL;
    if (pmem2_source_size(source, &size) || pmem2_source_alignment(source, &pool->alignment))
        return refuse(cause, EMEDIUMTYPE, "cannot measure it: %s", pmem2_errormsg());
    pool->file_bytes = size - size % pool->alignment;
    if (pool->file_bytes == 0)
        return refuse(cause, EMEDIUMTYPE, "it has only %zu bytes, too few for a volume", size);
    /* Page granularity is the weakest: libpmem2 still uses the best that the medium has. */
    bool failed = pmem2_config_new(&config) || pmem2_config_set_length(config, pool->file_bytes) ||
                  pmem2_config_set_required_store_granularity(config, PMEM2_GRANULARITY_PAGE) ||
                  (!writable && pmem2_config_set_protection(config, PMEM2_PROT_READ)) ||
                  pmem2_map_new(&pool->map, config, source);
    int error = failed ? refuse(cause, ENOMEM, "cannot map it: %s", pmem2_errormsg()) : 0;
    pmem2_config_delete(&config);
    return error;
}

int pool_map(struct pool *pool, int fd, bool writable, struct simurgh_cause *cause)
{
    static pthread_once_t once_for_dax = PTHREAD_ONCE_INIT, once_for_tmpfs = PTHREAD_ONCE_INIT;
    const bool is_users_choice = getenv("PMEM2_FORCE_GRANULARITY") != NULL;
    if (!is_users_choice && dax_map(pool, fd, writable)) {
        pthread_once(&once_for_dax, make_map_for_dax);
        if (!map_for_dax)
            return refuse(cause, ENOMEM, "cannot map it: %s", pmem2_errormsg());
        use_functions_of(pool, map_for_dax);
        return 0;
    }
    struct pmem2_source *source = NULL;
    if (pmem2_source_from_fd(&source, fd))
        return refuse(cause, EMEDIUMTYPE, "it is neither a regular file nor a DAX device");
    int error = map_source(pool, source, writable, cause);
    pmem2_source_delete(&source);
    if (error)
        return error;
    pool->base = pmem2_map_get_address(pool->map);
    /* On tmpfs an msync costs a system call and does nothing, so such a pool is flushed as
     * persistent memory is. */
    const bool is_in_memory = !is_users_choice && is_tmpfs_file(fd);
    if (is_in_memory)
        pthread_once(&once_for_tmpfs, make_map_for_tmpfs);
    use_functions_of(pool, is_in_memory && map_for_tmpfs ? map_for_tmpfs : pool->map);
    return 0;
}

void pool_unmap(struct pool *pool)
{
    if (pool->map)
        pmem2_map_delete(&pool->map);
    else if (pool->base)
        munmap(pool->base, pool->file_bytes);
    pool->base = NULL;
}

uint64_t superblock_checksum(const struct superblock *super)
{
    return XXH3_64bits(super, offsetof(struct superblock, checksum));
}

int pool_identify(struct pool *pool, struct simurgh_cause *cause)
{
    const struct superblock *super = (const struct superblock *)pool->base;
    if (memcmp(super->magic, FORMAT_MAGIC, sizeof super->magic) != 0)
        return refuse(cause, EMEDIUMTYPE, "it is not a libsimurghfs volume");
    if (super->version > FORMAT_VERSION)
        return refuse(cause, ENOTSUP, "its format, version %u, is newer than this library's, %d",
                      super->version, FORMAT_VERSION);
    if (super->checksum != superblock_checksum(super))
        return refuse(cause, EUCLEAN, "it is corrupt: the superblock's checksum is wrong");
    pool->blocks = super->pool_bytes / BLOCK_BYTES;
    pool->root = super->root;
    if (super->version != FORMAT_VERSION || super->block_bytes != BLOCK_BYTES ||
        super->pool_bytes % BLOCK_BYTES || super->pool_bytes < MIN_POOL_BYTES ||
        super->pool_bytes > MAX_POOL_BYTES || pool->root != first_block(pool->blocks) * BLOCK_BYTES)
        return refuse(cause, EUCLEAN, "it is corrupt: the superblock's geometry is impossible");
    if (super->pool_bytes > pool->file_bytes)
        return refuse(cause, EUCLEAN, "it is truncated: %lu of its %lu bytes are left",
                      pool->file_bytes, super->pool_bytes);
    return 0;
}
