/* The read-only checker. It is written from spec/fs-format.md and calls nothing of recovery or of
 * the running file system, so that a mistake there cannot hide itself here.
 *
 * Where recovery walks down from the root and rebuilds, this counts the references to everything,
 * and then goes through the pool block by block to see that each object agrees with its count.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "pool.h"
#include "pool_locks.h"

enum severity { LEFTOVER, DAMAGE };

struct check {
    struct pool pool;
    const uint8_t *table;
    uint32_t *references; /* for each line of the pool */
    uint64_t *queue;      /* each directory, followed by its parent */
    uint64_t queued;
    struct simurgh_census *census;
    simurgh_complaint *complain;
    void *context;
};

__attribute__((format(printf, 3, 4))) static void report(struct check *c, enum severity severity,
                                                         const char *format, ...)
{
    char text[SIMURGH_CAUSE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ++*(severity == DAMAGE ? &c->census->damage : &c->census->leftovers);
    if (c->complain)
        c->complain(c->context, severity == DAMAGE, text);
}

static const void *bytes_at(const struct check *c, uint64_t offset)
{
    return c->pool.base + offset;
}

/* What starts at this offset; KINDS if nothing can. */
static enum kind what_is_at(const struct check *c, uint64_t offset)
{
    if (offset < c->pool.root || offset >= c->pool.blocks * BLOCK_BYTES)
        return KINDS;
    enum kind kind = c->table[offset / BLOCK_BYTES];
    if (kind >= KINDS)
        return KINDS;
    uint64_t size = object_bytes(kind), index = offset % BLOCK_BYTES / size;
    return index * size == offset % BLOCK_BYTES && index < BLOCK_BYTES / size ? kind : KINDS;
}

static uint32_t refer(struct check *c, uint64_t offset)
{
    return ++c->references[offset / LINE_BYTES];
}

/* Returns the number of blocks. `start` is the first byte of the file that the word stands for. */
static uint64_t check_map(struct check *c, uint64_t file, uint64_t word, unsigned height,
                          uint64_t start)
{
    if (word == 0)
        return 0;
    if (start >= ((const struct inode *)bytes_at(c, file))->size) {
        report(c, LEFTOVER, "inode %#lx has a block beyond its size", file);
        return 0;
    }
    uint64_t block = word - (height == 0 ? word & MAP_UNWRITTEN : 0);
    if (what_is_at(c, block) != NO_SLAB) {
        report(c, DAMAGE, "inode %#lx maps %#lx, which is no data block", file, block);
        return 0;
    }
    if (refer(c, block) > 1) {
        report(c, DAMAGE, "inode %#lx maps block %#lx, which is mapped already", file, block);
        return 0;
    }
    uint64_t total = 1;
    const uint64_t *words = bytes_at(c, block);
    for (uint64_t i = 0; height && i < MAP_FANOUT; i++)
        total += check_map(c, file, words[i], height - 1,
                           start + (i * BLOCK_BYTES << MAP_FANOUT_BITS * (height - 1)));
    return total;
}

static void check_file(struct check *c, uint64_t file)
{
    const struct inode *inode = bytes_at(c, file);
    unsigned height = (inode->map & MAP_HEIGHT) >> MAP_HEIGHT_SHIFT;
    if (S_ISLNK(inode->mode)) {
        c->census->symlinks++;
        if (inode->size - 1 >= MAX_TARGET_BYTES || what_is_at(c, inode->map) != NO_SLAB ||
            strnlen(bytes_at(c, inode->map), inode->size) != inode->size)
            report(c, DAMAGE, "symbolic link %#lx has no proper target", file);
    } else {
        c->census->files++;
    }
    if (height > MAX_HEIGHT || inode->size > MAX_FILE_BYTES ||
        (inode->map && inode->map < BLOCK_BYTES)) {
        report(c, DAMAGE, "inode %#lx has an impossible size or map", file);
        return;
    }
    uint64_t blocks = check_map(c, file, inode->map & ~MAP_HEIGHT, height, 0);
    if (blocks != inode->blocks)
        report(c, LEFTOVER, "inode %#lx counts %lu blocks but has %lu", file, inode->blocks,
               blocks);
    if (inode->parent)
        report(c, LEFTOVER, "inode %#lx has a parent but is no directory", file);
}

static void check_inode(struct check *c, uint64_t object, unsigned type, uint64_t parent)
{
    enum kind kind = what_is_at(c, object);
    if (kind != INODES && kind != DIRECTORIES) {
        report(c, DAMAGE, "directory %#lx names %#lx, which is no inode", parent, object);
        return;
    }
    uint32_t mode = ((const struct inode *)bytes_at(c, object))->mode;
    if (mode >> 12 != type || mode >> 16 ||
        !(kind == DIRECTORIES ? S_ISDIR(mode) : S_ISREG(mode) || S_ISLNK(mode)))
        report(c, DAMAGE, "inode %#lx has mode %#o, which its slab or entry denies", object, mode);
    if (refer(c, object) > 1) {
        if (kind == DIRECTORIES)
            report(c, DAMAGE, "directory %#lx has more than one name", object);
    } else if (kind == DIRECTORIES) {
        c->queue[c->queued++] = object;
        c->queue[c->queued++] = parent;
    } else {
        check_file(c, object);
    }
}

/* The rows from a directory's first block down to the one being checked. */
struct chain {
    uint64_t dir;
    int length;
    const struct row *rows[MAX_LEVELS];
    unsigned numbers[MAX_LEVELS];
};

static bool is_listed_earlier(const struct check *c, const struct chain *chain,
                              const uint64_t *slot)
{
    const struct entry *entry = bytes_at(c, *slot & SLOT_ENTRY);
    for (int i = 0; i < chain->length * SLOTS; i++) {
        const uint64_t *other = &chain->rows[i / SLOTS]->slots[i % SLOTS];
        if (other == slot)
            break;
        uint64_t object = *other & SLOT_ENTRY;
        if ((*other ^ *slot) >> SLOT_TAG_SHIFT || *other & SLOT_MARKS ||
            what_is_at(c, object) != what_is_at(c, *slot & SLOT_ENTRY))
            continue;
        const struct entry *rival = bytes_at(c, object);
        if (rival->length == entry->length && !memcmp(rival->name, entry->name, entry->length))
            return true;
    }
    return false;
}

static void check_slot(struct check *c, const struct chain *chain, const uint64_t *slot)
{
    uint64_t object = *slot & SLOT_ENTRY;
    enum kind kind = what_is_at(c, object);
    if (kind != SHORT_ENTRIES && kind != LONG_ENTRIES) {
        report(c, DAMAGE, "directory %#lx lists %#lx, which is no entry", chain->dir, object);
        return;
    }
    const struct entry *entry = bytes_at(c, object);
    char name[MAX_NAME_BYTES + 1] = "";
    if ((entry->length > SHORT_NAME_BYTES) == (kind == LONG_ENTRIES))
        memcpy(name, entry->name, entry->length);
    if (!*name || strcspn(name, "/") != entry->length || !strcmp(name, ".") ||
        !strcmp(name, "..")) {
        report(c, DAMAGE, "entry %#lx has no proper name", object);
        return;
    }
    uint64_t hash = XXH3_64bits(name, entry->length);
    bool findable = (hash & 0xffff) == *slot >> SLOT_TAG_SHIFT;
    if (findable && *slot & SLOT_MARKS) {
        report(c, (*slot & SLOT_MARKS) == SLOT_MARKS ? DAMAGE : LEFTOVER,
               "directory %#lx has an unfinished rename to '%.60s'", chain->dir, name);
        return;
    }
    for (int level = 0; level < chain->length; level++, hash *= ROWS)
        findable &= __extension__((unsigned __int128)hash * ROWS >> 64) == chain->numbers[level];
    if (!findable)
        report(c, DAMAGE, "no lookup would find '%.60s' in directory %#lx", name, chain->dir);
    if (is_listed_earlier(c, chain, slot))
        report(c, DAMAGE, "directory %#lx lists '%.60s' twice", chain->dir, name);
    if (refer(c, object) > 1)
        report(c, DAMAGE, "entry %#lx is in more than one slot", object);
    else
        check_inode(c, entry->inode, entry->type, chain->dir);
}

static void check_hash_block(struct check *c, struct chain *chain, uint64_t block)
{
    int level = chain->length++;
    for (unsigned number = 0; number < ROWS; number++) {
        const struct row *row = &((const struct directory *)bytes_at(c, block))->rows[number];
        chain->rows[level] = row;
        chain->numbers[level] = number;
        for (const uint64_t *slot = row->slots; slot < row->slots + SLOTS; slot++)
            if (*slot)
                check_slot(c, chain, slot);
        if (row->next == 0)
            continue;
        if (what_is_at(c, row->next) != HASH_BLOCKS || chain->length == MAX_LEVELS)
            report(c, DAMAGE, "directory %#lx links to %#lx, where no hash block can be",
                   chain->dir, row->next);
        else if (refer(c, row->next) > 1)
            report(c, DAMAGE, "hash block %#lx is linked more than once", row->next);
        else
            check_hash_block(c, chain, row->next);
    }
    chain->length--;
}

static void check_tree(struct check *c)
{
    check_inode(c, c->pool.root, S_IFDIR >> 12, 0);
    for (uint64_t i = 0; i < c->queued; i += 2) {
        struct chain chain = {.dir = c->queue[i]};
        const struct inode *inode = bytes_at(c, chain.dir);
        c->census->directories++;
        if (inode->size || inode->map)
            report(c, DAMAGE, "directory %#lx has a size or a map", chain.dir);
        if (inode->parent != c->queue[i + 1] || inode->blocks)
            report(c, LEFTOVER, "directory %#lx has a wrong parent or block count", chain.dir);
        check_hash_block(c, &chain, chain.dir);
    }
}

static void check_object(struct check *c, uint64_t object, enum kind kind)
{
    uint32_t state = *(const uint32_t *)bytes_at(c, object);
    uint32_t references = c->references[object / LINE_BYTES];
    if (references == 0) {
        if (state)
            report(c, LEFTOVER, "object %#lx is unreachable but not free", object);
        return;
    }
    if ((uint8_t)state != HEAD_VALID)
        report(c, DAMAGE, "object %#lx is in use but not valid", object);
    else if (state != HEAD_VALID)
        report(c, LEFTOVER, "object %#lx is still dirty", object);
    const struct inode *inode = bytes_at(c, object);
    if ((kind == INODES || kind == DIRECTORIES) && inode->links != references)
        report(c, LEFTOVER, "inode %#lx counts %u links but has %u", object, inode->links,
               references);
}

static void check_blocks(struct check *c)
{
    for (uint64_t block = 0; block < c->pool.blocks; block++) {
        uint64_t start = block * BLOCK_BYTES;
        enum kind kind = c->table[block];
        if (kind == NO_SLAB)
            c->census->free_blocks += start >= c->pool.root && !c->references[start / LINE_BYTES];
        else if (what_is_at(c, start) == KINDS)
            report(c, DAMAGE, "the slab table gives block %#lx the kind %d", start, kind);
        else
            for (uint64_t i = 0; i < BLOCK_BYTES / object_bytes(kind); i++)
                check_object(c, start + i * object_bytes(kind), kind);
    }
}

static int check_pool(struct check *c, struct simurgh_cause *cause)
{
    /* Only the pages that are touched cost memory. */
    size_t reference_bytes = c->pool.blocks * (BLOCK_BYTES / LINE_BYTES) * sizeof *c->references;
    size_t queue_bytes = c->pool.blocks * (BLOCK_BYTES / sizeof(struct directory)) * 2 * 8;
    char *memory = mmap(NULL, reference_bytes + queue_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return refuse_errno(cause, "get the memory to check it");
    c->references = (uint32_t *)memory;
    c->queue = (uint64_t *)(memory + reference_bytes);
    c->table = bytes_at(c, SLAB_TABLE);
    c->census->blocks = c->pool.blocks;
    check_tree(c);
    check_blocks(c);
    munmap(memory, reference_bytes + queue_bytes);
    return 0;
}

int simurgh_fsck(const char *pool, simurgh_complaint *complain, void *context,
                 struct simurgh_census *census, struct simurgh_cause *cause)
{
    struct check c = {.census = census, .complain = complain, .context = context};
    *census = (struct simurgh_census){0};
    int shared_id;
    int fd = pool_enter(pool, O_RDONLY, &shared_id, cause);
    if (fd < 0)
        return fd;
    int error =
        shared_id >= 0 ? refuse(cause, EBUSY, "it is in use") : pool_map(&c.pool, fd, false, cause);
    if (!error)
        error = pool_identify(&c.pool, cause);
    if (!error)
        error = check_pool(&c, cause);
    pool_unmap(&c.pool);
    pool_leave(fd);
    return error;
}
