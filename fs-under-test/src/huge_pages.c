/* Huge pages for the shadows. A lookup in a large directory reads shadows at random, and on small
 * pages each of those misses the TLB. Only speed depends on whether the kernel obliges. */
#include <sys/mman.h>
#include <sys/shm.h>

#include "volume.h"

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

static bool is_large(const struct simurgh *v)
{
    return v->pool.blocks >= 2 * SHADOWED_BLOCKS;
}

/* At the start of a huge page, which the kernel would not choose. */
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

/* Only where an eighth of the blocks are slabs, so that file data never costs DRAM by itself. */
static void enlarge_around(const struct simurgh *v, uint64_t block)
{
    char *page = v->shadows + block * SHADOW_BYTES;
    page -= (page - (char *)v->shared) % HUGE_BYTES;
    uint64_t end = (page + HUGE_BYTES - v->shadows) / SHADOW_BYTES, slabs = 0;
    if (end > v->pool.blocks)
        return;
    for (uint64_t i = end - MIN(end, SHADOWED_BLOCKS); i < end; i++)
        slabs += *slab_byte(v, i) != NO_SLAB;
    /* The kernel wants one small page to start from. */
    if (slabs >= SHADOWED_BLOCKS / 8 && madvise(page, BLOCK_BYTES, MADV_POPULATE_READ) == 0)
        madvise(page, HUGE_BYTES, MADV_COLLAPSE);
}

void shadows_enlarge(const struct simurgh *v, uint64_t first, uint64_t count)
{
    uint64_t step = count > SHADOWED_BLOCKS ? SHADOWED_BLOCKS : BLOCKS_BETWEEN_LOOKS;
    for (uint64_t block = first + -first % step; is_large(v) && block < first + count;
         block += step)
        enlarge_around(v, block);
}
