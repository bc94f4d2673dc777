/* Reading directories. Without the row's lock any word may change under us, but a slab keeps its
 * kind: an offset that was ever stored still leads to an object of the same shape. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "volume.h"

struct name name_of(const char *text, size_t length)
{
    return (struct name){text, length, XXH3_64bits(text, length)};
}

static bool bears(const struct entry *entry, const struct name *name)
{
    return LOAD(entry->length) == name->length &&
           memcmp(entry->name, name->text, name->length) == 0;
}

struct search dir_search(const struct simurgh *v, uint64_t dir, const struct name *name,
                         uint64_t except_slot)
{
    struct search search = {0};
    uint64_t digits = name->hash;
    uint64_t block = dir;
    for (int level = 1; level <= MAX_LEVELS; level++) {
        const struct row *row = &((struct directory *)at(v, block))->rows[next_row(&digits)];
#pragma GCC unroll 7
        for (int i = 0; i < SLOTS; i++) {
            uint64_t slot = LOAD(row->slots[i]);
            uint64_t position = offset_of(v, &row->slots[i]);
            search.vacancy = slot | search.vacancy ? search.vacancy : position;
            if (slot >> SLOT_TAG_SHIFT == (uint16_t)name->hash && slot && position != except_slot &&
                bears(at(v, slot & SLOT_ENTRY), name)) {
                search.slot = position;
                search.entry = slot & SLOT_ENTRY;
                return search;
            }
        }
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
        found->version = lock_watch(v, found->lock);
        STEP(Lookup_ReadRow, dir.inode);
        bool gone = is_gone(v, dir);
        uint64_t entry = gone ? 0 : dir_search(v, dir.inode, name, 0).entry;
        STEP(Lookup_ReadEntry, entry);
        if (entry) {
            uint64_t inode = LOAD(((struct entry *)at(v, entry))->inode);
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
    const struct directory *block = at(v, dir);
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
