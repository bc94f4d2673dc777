/* Huge pages for the shadows. A lookup in a large directory reads shadows at random, and on small
 * pages each of those misses the TLB. If the kernel refuses, only speed is lost. */
#include <sys/mman.h>
#include <sys/shm.h>

#include "huge_pages.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

#define HUGE_BYTES (2UL << 20)
#define SHADOW_BYTES (BLOCK_BYTES / SHADOW_RATIO) /* of one block */
#define SHADOWED_BLOCKS (HUGE_BYTES / SHADOW_BYTES)
#define BLOCKS_BETWEEN_LOOKS 256
/* The shadows of fewer slabs fit the TLB as they are, and copying them would only cost time. */
#define MANY_SLABS (4 * SHADOWED_BLOCKS)

static bool is_large(const struct simurgh *v)
{
    return v->pool.blocks > MANY_SLABS;
}

/* Attaches a large segment at the start of a huge page, which the kernel would not do itself. */
void *shared_attach(const struct simurgh *v, int id)
{
    struct shmid_ds segment;
    if (!is_large(v) || shmctl(id, IPC_STAT, &segment) != 0)
        return shmat(id, NULL, 0);
    size_t bytes = blocks_for(segment.shm_segsz) * BLOCK_BYTES;
    char *room = mmap(NULL, bytes + HUGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return shmat(id, NULL, 0);
    size_t skipped = -(uintptr_t)room % HUGE_BYTES;
    void *address = shmat(id, room + skipped, SHM_REMAP);
    if (address == (void *)-1) {
        munmap(room, bytes + HUGE_BYTES);
        return shmat(id, NULL, 0);
    }
    if (skipped)
        munmap(room, skipped);
    munmap(room + skipped + bytes, HUGE_BYTES - skipped);
    return address;
}

static uint64_t count_slabs(const struct simurgh *v, uint64_t first, uint64_t end)
{
    uint64_t slabs = 0;
    for (uint64_t block = first; block < end; block++)
        slabs += *slab_byte(v, block) != NO_SLAB;
    return slabs;
}

/* Only where an eighth of the blocks are slabs, so that file data never costs DRAM by itself. */
static void use_huge_page_at(const struct simurgh *v, uint64_t block)
{
    char *page = v->shadows + block * SHADOW_BYTES;
    page -= (page - (char *)v->shared) % HUGE_BYTES;
    uint64_t end = (page + HUGE_BYTES - v->shadows) / SHADOW_BYTES;
    if (end > v->pool.blocks)
        return;
    uint64_t slabs = count_slabs(v, end - MIN(end, SHADOWED_BLOCKS), end);
    /* The kernel wants one small page to start from. */
    if (slabs >= SHADOWED_BLOCKS / 8 && madvise(page, BLOCK_BYTES, MADV_POPULATE_READ) == 0)
        madvise(page, HUGE_BYTES, MADV_COLLAPSE);
}

void shadows_use_huge_pages(const struct simurgh *v, uint64_t first, uint64_t count)
{
    if (!is_large(v))
        return;
    uint64_t added = count_slabs(v, first, first + count);
    uint64_t total = ADD(v->shared->slab_blocks, added);
    if (total < MANY_SLABS)
        return;
    bool is_first_time = total - added < MANY_SLABS;
    uint64_t step = is_first_time ? SHADOWED_BLOCKS : BLOCKS_BETWEEN_LOOKS;
    uint64_t end = is_first_time ? v->pool.blocks : first + count;
    for (uint64_t block = is_first_time ? 0 : first + -first % step; block < end; block += step)
        use_huge_page_at(v, block);
}
