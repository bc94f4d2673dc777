/* Whole-system recovery by the first opener: finish the marked renames, then mark and sweep.
 *
 * The mark phase trusts nothing and stores nothing to the pool, so a corrupt volume is refused as
 * it is. Once it has passed, the rest of the library may follow every offset that the root reaches.
 *
 * The sweep stores what it rebuilds without looking at what was there. So its course depends on no
 * word that a crash leaves in doubt, and crash images that differ only in those recover alike.
 */
#include <stdlib.h>

#include "blocks.h"
#include "directory.h"
#include "filemap.h"
#include "protocol.h"
#include "recovery.h"
#include "slabs.h"

struct list {
    uint64_t *items;
    size_t count, capacity;
};

struct marking {
    struct simurgh *v;
    struct simurgh_cause *cause;
    uint64_t *reached;   /* a word for each block, a bit for each of its lines */
    struct list pending; /* directories to walk */
    struct list renames; /* a directory, then its marked slot */
};

static int corrupt(const struct marking *m, const char *what, uint64_t offset)
{
    return refuse(m->cause, EUCLEAN, "it is corrupt: %s, at offset %#lx", what, offset);
}

static int push(const struct marking *m, struct list *list, uint64_t item)
{
    if (list->count == list->capacity) {
        uint64_t *larger = reallocarray(list->items, 2 * list->capacity + 64, sizeof item);
        if (!larger)
            return refuse(m->cause, ENOMEM, "there is not enough memory to recover it");
        list->items = larger;
        list->capacity = 2 * list->capacity + 64;
    }
    list->items[list->count++] = item;
    return 0;
}

static bool is_object(const struct simurgh *v, uint64_t offset, enum kind kind)
{
    uint32_t inner = offset % BLOCK_BYTES, size = object_bytes(kind);
    return offset >= v->pool.root && offset / BLOCK_BYTES < v->pool.blocks &&
           kind_of(v, offset) == kind && inner % size == 0 && inner + size <= BLOCK_BYTES &&
           (kind == NO_SLAB || *(const uint8_t *)address_at(v, offset) == HEAD_VALID);
}

static bool is_reached(const struct marking *m, uint64_t offset)
{
    return m->reached[offset / BLOCK_BYTES] >> (offset % BLOCK_BYTES / LINE_BYTES) & 1;
}

/* Returns whether this is the first time. */
static bool reach(struct marking *m, uint64_t offset)
{
    bool first = !is_reached(m, offset);
    m->reached[offset / BLOCK_BYTES] |= 1UL << (offset % BLOCK_BYTES / LINE_BYTES);
    return first;
}

/* How many words of a node of that height are needed to cover that many file blocks. */
static uint64_t words_within(unsigned height, uint64_t file_blocks)
{
    return MIN((file_blocks - 1) / map_span(height - 1) + 1, MAP_FANOUT);
}

/* Words beyond the file's size may point anywhere, and are not followed. */
static int mark_map(struct marking *m, uint64_t word, unsigned height, uint64_t file_blocks)
{
    uint64_t block = height ? word : word & ~MAP_UNWRITTEN;
    if (!word || file_blocks == 0)
        return 0;
    if (!is_object(m->v, block, NO_SLAB) || !reach(m, block))
        return corrupt(m, "a file has a block that cannot be its own", block);
    if (height == 0)
        return 0;
    uint64_t span = map_span(height - 1), within = words_within(height, file_blocks);
    if (!m->v->pool.by_page)
        pm_flush(&m->v->pool, address_at(m->v, block), within * sizeof word);
    int error = 0;
    for (uint64_t i = 0; !error && i < within; i++)
        error = mark_map(m, word_at(m->v, block)[i], height - 1, file_blocks - i * span);
    return error;
}

static bool is_sound_inode(const struct simurgh *v, const struct inode *inode)
{
    if (inode->mode & ~(S_IFMT | 07777) || map_height(inode->map) > MAX_HEIGHT)
        return false;
    if (S_ISREG(inode->mode))
        return inode->size <= MAX_FILE_BYTES && (inode->map == 0 || inode->map & MAP_BLOCK);
    if (S_ISLNK(inode->mode))
        return inode->size > 0 && inode->size <= MAX_TARGET_BYTES &&
               is_object(v, inode->map, NO_SLAB) &&
               !memchr(address_at(v, inode->map), 0, inode->size);
    return S_ISDIR(inode->mode) && inode->size == 0 && inode->map == 0;
}

/* Until the sweep an inode's shadow holds its count of names, and a directory's its parent. */
static int mark_inode(struct marking *m, uint64_t object, uint32_t type, uint64_t dir)
{
    bool is_dir = type == S_IFDIR;
    if (!is_object(m->v, object, is_dir ? DIRECTORIES : INODES))
        return corrupt(m, "a name leads to no inode", object);
    const struct inode *inode = inode_at(m->v, object);
    if ((inode->mode & S_IFMT) != type || !is_sound_inode(m->v, inode))
        return corrupt(m, "an inode is malformed", object);
    struct shadow *shadow = shadow_of(m->v, object);
    if (!reach(m, object)) {
        shadow->pins++;
        return is_dir ? corrupt(m, "a directory has two names", object) : 0;
    }
    shadow->pins = 1;
    shadow->lock = is_dir ? dir : 0;
    if (is_dir)
        return push(m, &m->pending, object);
    return mark_map(m, inode->map & ~MAP_HEIGHT, map_height(inode->map), blocks_for(inode->size));
}

static bool is_entry(const struct simurgh *v, uint64_t object)
{
    if (!is_object(v, object, SHORT_ENTRIES) && !is_object(v, object, LONG_ENTRIES))
        return false;
    const struct entry *entry = address_at(v, object);
    size_t length = entry->length;
    return length > 0 && entry_kind(length) == kind_of(v, object) &&
           !memchr(entry->name, '/', length) && !memchr(entry->name, 0, length) &&
           (length > 2 || memcmp(entry->name, "..", length) != 0);
}

/* `rows` has the row at each level from the directory down to this slot. */
static int mark_slot(struct marking *m, uint64_t dir, const uint64_t *slot, const uint8_t *rows,
                     int levels)
{
    uint64_t position = offset_of(m->v, slot);
    if (!is_entry(m->v, *slot & SLOT_ENTRY))
        return corrupt(m, "a directory slot leads to no entry", position);
    const struct entry *entry = address_at(m->v, *slot & SLOT_ENTRY);
    struct name name = name_of(entry->name, entry->length);
    uint64_t hash = name.hash;
    bool belongs = *slot >> SLOT_TAG_SHIFT == (uint16_t)hash;
    bool marked = belongs && *slot & SLOT_MARKS;
    for (int level = 0; level < levels; level++)
        belongs &= next_row(&hash) == rows[level];
    if (marked) {
        int error = push(m, &m->renames, dir);
        return error ? error : push(m, &m->renames, position);
    }
    if (!belongs || !reach(m, *slot & SLOT_ENTRY))
        return corrupt(m, "a name is in a slot where it does not belong", position);
    /* The search ends here at the latest, so it meets only slots that have been checked. */
    uint64_t first = dir_search(m->v, dir, &name, 0).slot;
    if (first != position && !(*word_at(m->v, first) & SLOT_MARKS))
        return corrupt(m, "a directory lists a name twice", position);
    dir_note_inode(m->v, position, entry->inode);
    return mark_inode(m, entry->inode, (uint32_t)entry->type << 12, dir);
}

static int mark_rows(struct marking *m, uint64_t dir, uint64_t block, uint8_t *rows, int level)
{
    const struct directory *directory = address_at(m->v, block);
    int error = 0;
    for (int r = 0; !error && r < ROWS; r++) {
        const struct row *row = &directory->rows[r];
        rows[level] = r;
        for (int i = 0; !error && i < SLOTS; i++)
            if (row->slots[i])
                error = mark_slot(m, dir, &row->slots[i], rows, level + 1);
        if (error || !row->next)
            continue;
        if (level + 1 == MAX_LEVELS || !is_object(m->v, row->next, HASH_BLOCKS) ||
            !reach(m, row->next))
            return corrupt(m, "a row links to no hash block of its own", offset_of(m->v, row));
        error = mark_rows(m, dir, row->next, rows, level + 1);
    }
    return error;
}

static int mark(struct marking *m)
{
    uint8_t rows[MAX_LEVELS];
    int error = mark_inode(m, m->v->pool.root, S_IFDIR, 0);
    while (!error && m->pending.count) {
        uint64_t dir = m->pending.items[--m->pending.count];
        error = mark_rows(m, dir, dir, rows, 0);
    }
    return error;
}

/* The target of a move may lie below another marked slot, where the mark phase has not been. */
static bool is_searchable(const struct simurgh *v, uint64_t dir, uint64_t hash)
{
    uint64_t block = dir;
    for (int level = 0; block && level < MAX_LEVELS; level++) {
        if (!is_object(v, block, level ? HASH_BLOCKS : DIRECTORIES))
            return false;
        const struct row *row = &((struct directory *)address_at(v, block))->rows[next_row(&hash)];
        for (int i = 0; i < SLOTS; i++)
            if (row->slots[i] && !is_entry(v, row->slots[i] & SLOT_ENTRY))
                return false;
        block = row->next;
    }
    return dir != 0;
}

static int finish_marked(struct marking *m, uint64_t dir, uint64_t from)
{
    struct simurgh *v = m->v;
    uint64_t slot = *word_at(v, from);
    const struct entry *entry = address_at(v, slot & SLOT_ENTRY);
    struct name name = name_of(entry->name, entry->length);
    bool moves = slot & SLOT_MOVE;
    uint64_t to_dir = moves ? ((struct directory *)address_at(v, dir))->log : dir;
    struct search search = {0};
    if ((slot & SLOT_MARKS) != SLOT_MARKS && is_searchable(v, to_dir, name.hash))
        search = dir_search(v, to_dir, &name, from);
    uint64_t to = search.slot ? search.slot : search.vacancy;
    if (!to || *word_at(v, to) & SLOT_MARKS)
        return corrupt(m, "an interrupted rename has nowhere to go", from);
    finish_rename(v, from, to, slot & ~SLOT_MARKS);
    return 0;
}

static int check_slab_table(struct marking *m)
{
    for (uint64_t block = 0; block < m->v->pool.blocks; block++) {
        uint8_t kind = *slab_byte(m->v, block);
        if (kind >= KINDS || (kind != NO_SLAB && block * BLOCK_BYTES < m->v->pool.root))
            return corrupt(m, "the slab table has an impossible byte", SLAB_TABLE + block);
    }
    return 0;
}

/* Persists the slab table, and the slabs of the kinds up to `last_kind`. On an ordinary file one
 * msync of the whole pool does that, and persists the map nodes too. */
static void persist_slabs(struct simurgh *v, enum kind last_kind)
{
    if (v->pool.by_page) {
        pm_persist(&v->pool, v->pool.base, v->pool.blocks * BLOCK_BYTES);
        return;
    }
    pm_flush(&v->pool, slab_byte(v, 0), v->pool.blocks);
    for (uint64_t block = 0, end; block < v->pool.blocks; block = end + 1) {
        for (end = block; end < v->pool.blocks; end++)
            if (*slab_byte(v, end) == NO_SLAB || *slab_byte(v, end) > last_kind)
                break;
        if (end > block)
            pm_flush(&v->pool, address_at(v, block * BLOCK_BYTES), (end - block) * BLOCK_BYTES);
    }
    pm_fence(&v->pool);
}

/* Cuts off what lies beyond the size, and returns the number of blocks that are left. */
static uint64_t sweep_map(struct simurgh *v, uint64_t *word, unsigned height, uint64_t file_blocks)
{
    if (file_blocks == 0)
        STORE(*word, 0);
    if (file_blocks == 0 || !*word)
        return 0;
    if (height == 0)
        return 1;
    uint64_t *children = word_at(v, *word & MAP_BLOCK);
    uint64_t span = map_span(height - 1), within = words_within(height, file_blocks);
    uint64_t count = 1;
    for (uint64_t i = 0; i < within; i++)
        count += sweep_map(v, children + i, height - 1, file_blocks - i * span);
    /* On an ordinary file it is far cheaper to look than to write. */
    while (v->pool.by_page && within < MAP_FANOUT && !children[within])
        within++;
    if (within < MAP_FANOUT)
        pm_zero(&v->pool, children + within, (MAP_FANOUT - within) * sizeof *children);
    return count;
}

static void sweep_inode(struct simurgh *v, uint64_t object)
{
    struct inode *inode = inode_at(v, object);
    struct shadow *shadow = shadow_of(v, object);
    unsigned height = inode->size ? map_height(inode->map) : 0;
    INVARIANT(C19, shadow->pins > 0);
    STORE(inode->links, shadow->pins);
    STORE(inode->parent, shadow->lock);
    STORE(inode->blocks, sweep_map(v, &inode->map, height, blocks_for(inode->size)));
    *shadow = (struct shadow){0};
}

static void sweep_slab(struct marking *m, uint64_t block, enum kind kind)
{
    struct simurgh *v = m->v;
    uint64_t size = object_bytes(kind), end = (block + 1) * BLOCK_BYTES;
    for (uint64_t object = block * BLOCK_BYTES; object + size <= end; object += size) {
        bool live = is_reached(m, object);
        /* A free object's generation may be in doubt too, and no handle that has it is left. */
        if (live)
            STORE(*(uint32_t *)address_at(v, object), HEAD_VALID);
        else
            STORE(*word_at(v, object), 0);
        if (!live)
            slab_hint(v, kind, block);
        else if (kind == INODES || kind == DIRECTORIES)
            sweep_inode(v, object);
    }
}

static void sweep(struct marking *m)
{
    struct simurgh *v = m->v;
    STEP(Recover_Sweep, 0);
    for (uint64_t block = 0; block < v->pool.blocks; block++) {
        uint8_t *kind = slab_byte(v, block);
        bool kept = m->reached[block];
        if (kept || block * BLOCK_BYTES < v->pool.root)
            v->used[block / 64] |= 1UL << block % 64;
        if (*kind != NO_SLAB && kept)
            sweep_slab(m, block, *kind);
        else if (*kind != NO_SLAB)
            STORE(*kind, NO_SLAB);
    }
    persist_slabs(v, LONG_ENTRIES);
    blocks_init(v);
    STEP(Recover_Done, 0);
}

/* An earlier pass may have counted an inode that a rename has replaced since. */
static void forget_marks(struct marking *m)
{
    for (uint64_t block = 0; block < m->v->pool.blocks; block++) {
        if (m->reached[block] && *slab_byte(m->v, block) != NO_SLAB)
            memset(shadow_of(m->v, block * BLOCK_BYTES), 0, BLOCK_BYTES / SHADOW_RATIO);
        if (m->reached[block])
            m->reached[block] = 0;
    }
}

int recover(struct simurgh *v, struct simurgh_cause *cause)
{
    struct marking m = {.v = v, .cause = cause};
    m.reached = calloc(v->pool.blocks, sizeof *m.reached);
    if (!m.reached)
        return refuse(cause, ENOMEM, "there is not enough memory to recover it");
    int error = check_slab_table(&m);
    if (!error) {
        /* The last user may have died with the power on, leaving stores that only the cache holds.
         * An entry is durable before anything points to it. */
        STEP(Recover_FlushRows, 0);
        persist_slabs(v, HASH_BLOCKS);
    }
    while (!error) {
        STEP(Recover_Scan, 0);
        m.renames.count = 0;
        error = mark(&m);
        if (error || m.renames.count == 0)
            break;
        for (size_t i = 0; !error && i < m.renames.count; i += 2)
            error = finish_marked(&m, m.renames.items[i], m.renames.items[i + 1]);
        forget_marks(&m);
    }
    if (!error)
        sweep(&m);
    free(m.reached);
    free(m.pending.items);
    free(m.renames.items);
    return error;
}
