/* The allocator of metadata objects. An object's head alone says whether it is free; the hints in
 * shared DRAM only say where to look first. Beyond its head a free object may hold anything that a
 * crash left there, but one that was in use since the recovery is zero. */
#include "slabs.h"
#include "blocks.h"
#include "filemap.h"
#include "huge_pages.h"

#define MAX_GROWTH_BLOCKS 16

static void set_bit(uint64_t *bits, uint64_t index)
{
    uint64_t bit = 1UL << index % 64;
    if (!(LOAD(bits[index / 64]) & bit))
        __atomic_fetch_or(&bits[index / 64], bit, __ATOMIC_SEQ_CST);
}

void slab_hint(struct simurgh *v, enum kind kind, uint64_t block)
{
    set_bit(v->hints[kind], block);
    set_bit(v->summary[kind], block / 64);
}

/* Clears the lowest bit of a word and returns its number, or -1. */
static int take_bit(uint64_t *word)
{
    for (uint64_t bits = LOAD(*word); bits; bits = LOAD(*word))
        if (SWAP_IF(*word, bits, bits & (bits - 1)))
            return __builtin_ctzl(bits);
    return -1;
}

/* A block that may have a free object, or 0. Taking its hint keeps other actors out of it. */
static uint64_t take_hint(struct simurgh *v, enum kind kind)
{
    for (uint64_t group = 0; group * 64 * 64 < v->pool.blocks; group++) {
        for (int high; (high = take_bit(&v->summary[kind][group])) >= 0;) {
            uint64_t word = group * 64 + high;
            int low = take_bit(&v->hints[kind][word]);
            if (LOAD(v->hints[kind][word]))
                set_bit(v->summary[kind], word);
            if (low >= 0)
                return word * 64 + low;
        }
    }
    return 0;
}

static uint64_t grow(struct simurgh *v, struct actor *self, enum kind kind)
{
    uint64_t wanted = MIN(1 + blocks_free(v) / 1024, MAX_GROWTH_BLOCKS);
    uint64_t count = blocks_take(v, self, self->id, wanted, 0);
    if (count == 0)
        return 0;
    uint64_t first = self->loose.first;
    /* This needs no flush: recovery frees whatever the root does not reach. */
    memset(address_at(v, first * BLOCK_BYTES), 0, count * BLOCK_BYTES);
    STEP(Slab_Grow, first * BLOCK_BYTES);
    for (uint64_t i = 0; i < count; i++)
        STORE(*slab_byte(v, first + i), kind);
    pm_persist(&v->pool, slab_byte(v, first), count);
    blocks_keep(self);
    for (uint64_t i = 1; i < count; i++)
        slab_hint(v, kind, first + i);
    shadows_use_huge_pages(v, first, count);
    return first;
}

/* Tries the objects from the actor's cursor to the end of their block. */
static bool take_next(struct simurgh *v, struct actor *self, enum kind kind, enum role role)
{
    uint64_t size = object_bytes(kind);
    for (uint64_t object = self->cursors[kind], next; object; object = next) {
        next = object % BLOCK_BYTES + 2 * size <= BLOCK_BYTES ? object + size : 0;
        uint64_t head = LOAD(*word_at(v, object));
        if (head & HEAD_BITS)
            continue;
        STORE(self->job.objects[role], object);
        uint64_t owned = (uint64_t)self->id << HEAD_OWNER_SHIFT | HEAD_BITS;
        if (SWAP_IF(*word_at(v, object), head, head + HEAD_GENERATION_ONE + owned)) {
            self->cursors[kind] = next;
            __builtin_prefetch(address_at(v, next), 1);
            return true;
        }
    }
    self->cursors[kind] = 0;
    return false;
}

/* Tries every slab: also those of other actors, and those whose hint a dead process had taken. */
static bool take_anywhere(struct simurgh *v, struct actor *self, enum kind kind, enum role role)
{
    for (uint64_t block = v->pool.root / BLOCK_BYTES; block < v->pool.blocks; block++) {
        if (LOAD(*slab_byte(v, block)) != kind)
            continue;
        self->cursors[kind] = block * BLOCK_BYTES;
        if (take_next(v, self, kind, role)) {
            /* The actor that made this slab may not have persisted its kind yet. */
            pm_persist(&v->pool, slab_byte(v, block), 1);
            return true;
        }
    }
    return false;
}

bool object_allocate(struct simurgh *v, struct actor *self, enum kind kind, enum role role)
{
    while (!take_next(v, self, kind, role)) {
        uint64_t block = take_hint(v, kind);
        if (!block)
            block = grow(v, self, kind);
        if (!block)
            return take_anywhere(v, self, kind, role);
        self->cursors[kind] = block * BLOCK_BYTES;
    }
    return true;
}

static void set_state(struct simurgh *v, uint64_t object, uint64_t state)
{
    uint64_t *head = word_at(v, object);
    STORE(*head, (*head & HEAD_GENERATION) | state);
}

void object_clear_dirty(struct simurgh *v, uint64_t object)
{
    STEP(Create6_ClearDirty, object);
    set_state(v, object, HEAD_VALID);
}

void object_invalidate(struct simurgh *v, const struct actor *self, uint64_t object)
{
    set_state(v, object, (uint64_t)self->id << HEAD_OWNER_SHIFT | HEAD_DIRTY);
}

static bool owns(const struct simurgh *v, const struct actor *self, uint64_t object)
{
    return object && (LOAD(*word_at(v, object)) & ~HEAD_GENERATION) >> HEAD_OWNER_SHIFT == self->id;
}

void object_zero(struct simurgh *v, uint64_t object, enum kind kind)
{
    memset(word_at(v, object) + 1, 0, object_bytes(kind) - sizeof(uint64_t));
}

void object_release(struct simurgh *v, uint64_t object)
{
    enum kind kind = kind_of(v, object);
    INVARIANT(C1, !(*word_at(v, object) & HEAD_VALID));
    STEP(Free_Zero, object);
    object_zero(v, object, kind);
    STEP(Free_Release, object);
    set_state(v, object, 0);
    slab_hint(v, kind, object / BLOCK_BYTES);
}

static void finish_freeing(struct simurgh *v, struct actor *self)
{
    if (owns(v, self, self->freeing)) {
        STORE(*word_at(v, self->freeing_link), 0);
        object_release(v, self->freeing);
    }
    STORE(self->freeing, 0);
}

/* Frees children before their parent, one block at a time, so that the actor has only one block to
 * note and a helper can start again from the top. */
static void release_hash_blocks(struct simurgh *v, struct actor *self, struct directory *parent)
{
    for (struct row *row = parent->rows; row < parent->rows + ROWS; row++) {
        uint64_t block = row->next;
        if (!block)
            continue;
        release_hash_blocks(v, self, address_at(v, block));
        self->freeing_link = offset_of(v, &row->next);
        STORE(self->freeing, block);
        STEP(Delete6_InvalidateBlock, block);
        object_invalidate(v, self, block);
        finish_freeing(v, self);
    }
}

void objects_free_owned(struct simurgh *v, struct actor *self)
{
    finish_freeing(v, self);
    for (int role = 0; role < ROLES; role++) {
        uint64_t object = self->job.objects[role];
        if (owns(v, self, object)) {
            if (*word_at(v, object) & HEAD_VALID) {
                STEP(Free_Invalidate, object);
                object_invalidate(v, self, object);
            }
            bool has_contents = role != INODE || self->job.initialised;
            if (has_contents && kind_of(v, object) == DIRECTORIES)
                release_hash_blocks(v, self, address_at(v, object));
            else if (has_contents && kind_of(v, object) == INODES && inode_at(v, object)->map)
                map_remove(v, self, address_at(v, object), 0, UINT64_MAX);
            object_release(v, object);
        }
        STORE(self->job.objects[role], 0);
    }
}
