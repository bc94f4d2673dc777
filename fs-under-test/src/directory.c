/* Reading directories. Without the row's lock any word may change meanwhile, but a slab keeps its
 * kind: an offset that was ever stored still leads to an object of the same shape. */
#define XXH_INLINE_ALL
#include <emmintrin.h>
#include <xxhash.h>

#include "directory.h"
#include "locks.h"

struct name name_of(const char *text, size_t length)
{
    return (struct name){text, length, XXH3_64bits(text, length)};
}

static bool has_name(const struct entry *entry, const struct name *name)
{
    return LOAD(entry->length) == name->length &&
           memcmp(entry->name, name->text, name->length) == 0;
}

/* A bit for each slot, set if its word's top bit is. */
static unsigned top_bits(const __m128i pairs[4])
{
    unsigned bits = 0;
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        bits |= _mm_movemask_pd(_mm_castsi128_pd(pairs[i])) << 2 * i;
    return bits & ((1U << SLOTS) - 1);
}

/* Sets a bit for each slot that has the tag, and for each empty one. It has no branch for each
 * slot, since a misprediction would add to the cache miss on the row. */
static void scan_row(const struct row *row, uint16_t tag, unsigned *tagged, unsigned *empty)
{
    __m128i same[4], zero[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        __m128i pair = _mm_load_si128((const __m128i *)row + i);
        __m128i halves = _mm_cmpeq_epi32(pair, _mm_setzero_si128());
        same[i] = _mm_cmpeq_epi16(pair, _mm_set1_epi16((short)tag));
        zero[i] = _mm_and_si128(halves, _mm_slli_epi64(halves, 32));
    }
    *tagged = top_bits(same);
    *empty = top_bits(zero);
}

/* In a large directory a lookup misses the cache for the last row, then for the entry, then for the
 * inode. The shadow of a further hash block holds no locks, and has room to guess the inodes of
 * each row's first slots, so that the last two misses overlap. A wrong guess costs only time. */
#define GUESSES (sizeof(struct row) / SHADOW_RATIO / sizeof(uint32_t))

static uint32_t *guesses_of(const struct simurgh *v, uint64_t row)
{
    return (uint32_t *)(v->shadows + row / SHADOW_RATIO);
}

void dir_note_inode(struct simurgh *v, uint64_t slot, uint64_t inode)
{
    uint64_t index = slot % LINE_BYTES / sizeof slot;
    if (index < GUESSES && kind_of(v, slot) == HASH_BLOCKS)
        STORE(guesses_of(v, slot - slot % LINE_BYTES)[index], inode / sizeof(struct inode));
}

static inline __attribute__((always_inline)) void prefetch_inode(const struct simurgh *v,
                                                                 uint64_t inode)
{
    __builtin_prefetch(address_at(v, inode % MAX_POOL_BYTES));
    __builtin_prefetch(shadow_of(v, inode % MAX_POOL_BYTES));
}

struct search dir_search(const struct simurgh *v, uint64_t dir, const struct name *name,
                         uint64_t except_slot)
{
    struct search search = {0};
    uint64_t digits = name->hash;
    uint64_t block = dir;
    for (int level = 1; level <= MAX_LEVELS; level++) {
        const struct row *row =
            &((struct directory *)address_at(v, block))->rows[next_row(&digits)];
        const uint32_t *guesses = guesses_of(v, offset_of(v, row));
        unsigned tagged, empty;
        __builtin_prefetch(guesses);
        scan_row(row, (uint16_t)name->hash, &tagged, &empty);
        for (; tagged; tagged &= tagged - 1) {
            const uint64_t *slot = &row->slots[__builtin_ctz(tagged)];
            uint64_t entry = LOAD(*slot) & SLOT_ENTRY;
            if (!entry || offset_of(v, slot) == except_slot)
                continue;
            if (level > 1 && slot < row->slots + GUESSES)
                prefetch_inode(v, LOAD(guesses[slot - row->slots]) * sizeof(struct inode));
            prefetch_inode(v, LOAD(((const struct entry *)address_at(v, entry))->inode));
            if (has_name(address_at(v, entry), name))
                return (struct search){.slot = offset_of(v, slot), .entry = entry};
        }
        if (empty && !search.vacancy)
            search.vacancy = offset_of(v, &row->slots[__builtin_ctz(empty)]);
        block = LOAD(row->next);
        if (!block) {
            search.tail = level < MAX_LEVELS ? offset_of(v, &row->next) : 0;
            search.next_row = next_row(&digits);
            break;
        }
    }
    return search;
}

/* Stores nothing. A writer unlocks only after its last fence, so what is found is durable. */
int dir_lookup(struct simurgh *v, struct handle dir, const struct name *name, struct found *found)
{
    uint64_t key = row_key(v, dir.inode, first_row(name->hash));
    found->lock = lock_at(v, key);
    for (;;) {
        STEP(Lookup_Begin, key);
        found->version = lock_read_free(v, found->lock);
        STEP(Lookup_ReadRow, dir.inode);
        bool gone = is_gone(v, dir);
        uint64_t entry = gone ? 0 : dir_search(v, dir.inode, name, 0).entry;
        STEP(Lookup_ReadEntry, entry);
        if (entry) {
            uint64_t inode = LOAD(((struct entry *)address_at(v, entry))->inode);
            found->handle = (struct handle){inode, LOAD(*word_at(v, inode)) & HEAD_GENERATION};
            found->mode = LOAD(inode_at(v, inode)->mode);
        }
        STEP(Lookup_Validate, key);
        if (lock_unchanged(found->lock, found->version))
            return entry ? 0 : !gone && name->length > MAX_NAME_BYTES ? -ENAMETOOLONG : -ENOENT;
        STEP(Lookup_Retry, key);
    }
}

int dir_parent(const struct simurgh *v, struct handle dir, struct handle *parent)
{
    *parent = dir;
    if (dir.inode == v->pool.root)
        return 0;
    const struct inode *inode = inode_at(v, dir.inode);
    do {
        parent->inode = LOAD(inode->parent);
        parent->generation = LOAD(*word_at(v, parent->inode)) & HEAD_GENERATION;
    } while (LOAD(inode->parent) != parent->inode);
    return is_gone(v, dir) ? -ENOENT : 0;
}

/* The caller holds all of its rows. */
bool dir_is_empty(const struct simurgh *v, uint64_t dir)
{
    const struct directory *block = address_at(v, dir);
    for (const struct row *row = block->rows; row < block->rows + ROWS; row++) {
        for (int i = 0; i < SLOTS; i++)
            if (row->slots[i])
                return false;
        if (row->next && !dir_is_empty(v, row->next))
            return false;
    }
    return true;
}

/* Exact under the tree lock. Without it the parents may move, so the walk is bounded. */
bool dir_is_within(const struct simurgh *v, uint64_t dir, uint64_t ancestor)
{
    for (uint64_t left = 2 * v->pool.blocks; dir && left; left--) {
        if (dir == ancestor)
            return true;
        dir = LOAD(inode_at(v, dir)->parent);
    }
    return false;
}
