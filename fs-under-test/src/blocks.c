/* The block allocator: first fit, in segments of one bitmap in shared DRAM, each with a lock. */
#include "blocks.h"
#include "locks.h"

static uint64_t segment_end(const struct simurgh *v, uint64_t index)
{
    return MIN((index + 1) * v->shared->segment_blocks, v->pool.blocks);
}

static bool is_used(const struct simurgh *v, uint64_t block)
{
    return v->used[block / 64] >> block % 64 & 1;
}

static void recount(struct simurgh *v, uint64_t index)
{
    struct segment *segment = &v->shared->segments[index];
    uint64_t first = index * v->shared->segment_blocks;
    uint64_t end = segment_end(v, index);
    uint64_t used = 0;
    for (uint64_t block = first; block < end; block += 64)
        used += __builtin_popcountl(v->used[block / 64]);
    STORE(segment->free_blocks, end - first - used);
    segment->lowest_free = first;
}

/* Call once recovery has marked the used blocks. Segments share no word of the bitmap. */
void blocks_init(struct simurgh *v)
{
    long wanted = v->options.segments ? v->options.segments : 2L * v->shared->monitors.cores;
    wanted = MIN(MAX(wanted, 1), MAX_SEGMENTS);
    uint64_t each = ((v->pool.blocks + wanted - 1) / wanted + 63) / 64 * 64;
    v->shared->segment_blocks = each;
    v->shared->segment_count = (v->pool.blocks + each - 1) / each;
    for (uint64_t i = 0; i < v->shared->segment_count; i++)
        recount(v, i);
}

uint64_t blocks_free(const struct simurgh *v)
{
    uint64_t count = 0;
    for (uint64_t i = 0; i < v->shared->segment_count; i++)
        count += LOAD(v->shared->segments[i].free_blocks);
    return count;
}

static bool lock_segment(struct simurgh *v, struct actor *self, uint64_t index, bool waits)
{
    uint64_t *lock = &v->shared->segments[index].lock;
    STORE(self->segment, index + 1);
    STEP(Blocks_Lock, index);
    while (!lock_try(self, lock)) {
        if (!waits)
            return false;
        lock_wait_until_free(v, lock);
    }
    return true;
}

static void unlock_segment(struct segment *segment)
{
    STEP(Blocks_Unlock, 0);
    STORE(segment->lock, segment->lock & ~LOCK_HOLDER);
}

void blocks_note(struct actor *self, uint64_t referrers, uint64_t first, uint64_t count)
{
    self->loose.referrers = referrers;
    self->loose.first = first;
    STORE(self->loose.count, count);
}

void blocks_keep(struct actor *self)
{
    STEP(Blocks_Keep, self->loose.first);
    STORE(self->loose.count, 0);
}

/* Takes the segment's first free run, however short: a file's map has a word for each block. */
static uint64_t take_first(struct simurgh *v, struct actor *self, uint64_t index, uint64_t wanted,
                           uint64_t referrers)
{
    struct segment *segment = &v->shared->segments[index];
    if (segment->free_blocks == 0)
        return 0;
    uint64_t word = segment->lowest_free / 64;
    while (v->used[word] == UINT64_MAX)
        word++;
    uint64_t first = word * 64 + __builtin_ctzl(~v->used[word]);
    uint64_t limit = MIN(first + wanted, segment_end(v, index));
    uint64_t end = first + 1;
    while (end < limit && !is_used(v, end))
        end++;
    blocks_note(self, referrers, first, end - first);
    STEP(Blocks_Take, first);
    for (uint64_t block = first; block < end; block++)
        v->used[block / 64] |= 1UL << block % 64;
    segment->lowest_free = end;
    STORE(segment->free_blocks, segment->free_blocks - (end - first));
    return end - first;
}

uint64_t blocks_take(struct simurgh *v, struct actor *self, uint64_t affinity, uint64_t wanted,
                     uint64_t referrers)
{
    uint64_t count = v->shared->segment_count;
    /* The first round skips busy segments; the second waits for them. */
    for (uint64_t i = 0; i < 2 * count; i++) {
        uint64_t index = (affinity + i) % count;
        struct segment *segment = &v->shared->segments[index];
        bool waits = i >= count;
        if ((!waits && LOAD(segment->free_blocks) == 0) || !lock_segment(v, self, index, waits))
            continue;
        uint64_t taken = take_first(v, self, index, wanted, referrers);
        unlock_segment(segment);
        if (taken)
            return taken;
    }
    return 0;
}

static void free_unreferenced(struct simurgh *v, struct actor *self, struct segment *segment)
{
    const struct loose *loose = &self->loose;
    uint64_t freed = 0;
    STEP(Blocks_Free, loose->first);
    for (uint64_t i = 0; i < loose->count; i++) {
        uint64_t block = loose->first + i;
        if (loose->referrers ? word_at(v, loose->referrers)[i] / BLOCK_BYTES == block
                             : *slab_byte(v, block) != NO_SLAB)
            continue;
        v->used[block / 64] &= ~(1UL << block % 64);
        freed++;
    }
    segment->lowest_free = MIN(segment->lowest_free, loose->first);
    STORE(segment->free_blocks, segment->free_blocks + freed);
    STORE(self->loose.count, 0);
}

void blocks_free_loose(struct simurgh *v, struct actor *self)
{
    uint64_t index = self->loose.first / v->shared->segment_blocks;
    lock_segment(v, self, index, true);
    /* A block that is freed twice could be given to two files. */
    INVARIANT(C2, is_used(v, self->loose.first));
    free_unreferenced(v, self, &v->shared->segments[index]);
    unlock_segment(&v->shared->segments[index]);
}

void blocks_repair(struct simurgh *v, struct actor *dead)
{
    const struct loose *loose = &dead->loose;
    /* What the dead actor stored decides which blocks are free, so it must not be lost later. */
    if (loose->count && loose->referrers)
        pm_persist(&v->pool, address_at(v, loose->referrers), loose->count * sizeof(uint64_t));
    else if (loose->count)
        pm_persist(&v->pool, slab_byte(v, loose->first), loose->count);

    struct segment *segment = &v->shared->segments[dead->segment ? dead->segment - 1 : 0];
    if (dead->segment && (LOAD(segment->lock) & LOCK_HOLDER) == dead->id) {
        free_unreferenced(v, dead, segment);
        recount(v, dead->segment - 1);
        unlock_segment(segment);
    } else if (loose->count) {
        blocks_free_loose(v, dead);
    }
}
