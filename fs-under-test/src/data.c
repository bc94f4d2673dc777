/* Changing a file's data so that a crash may come at any point.
 *
 * The size is the commit word. What lies beyond it means nothing: the rest of the last block is
 * zeroed before the size grows over it, and blocks beyond it are freed by whoever recovers. Within
 * the size, a block is durable before the map points to it.
 */
#include "data.h"
#include "attributes.h"
#include "blocks.h"
#include "filemap.h"
#include "permissions.h"

static bool is_written(uint64_t word)
{
    return word && !(word & MAP_UNWRITTEN);
}

/* The address of the file's byte, or NULL if it has no written block and so reads as zero. */
static char *byte_at(const struct simurgh *v, const struct inode *inode, uint64_t offset)
{
    uint64_t span;
    uint64_t word = map_find(v, inode, offset / BLOCK_BYTES, &span);
    return is_written(word) ? address_at(v, (word & MAP_BLOCK) + offset % BLOCK_BYTES) : NULL;
}

static uint64_t within_block(uint64_t offset, uint64_t size)
{
    return MIN(size, BLOCK_BYTES - offset % BLOCK_BYTES);
}

void data_read(const struct simurgh *v, const struct inode *inode, char *to, uint64_t size,
               uint64_t offset)
{
    for (uint64_t done = 0, part; done < size; done += part) {
        uint64_t span, word = map_find(v, inode, (offset + done) / BLOCK_BYTES, &span);
        part = within_block(offset + done, size - done);
        /* Knowing that `part` is small, the compiler would put a slower `rep movs` here. */
        __asm__("" : "+r"(part));
        if (is_written(word))
            memcpy(to + done, address_at(v, (word & MAP_BLOCK) + (offset + done) % BLOCK_BYTES),
                   part);
        else
            memset(to + done, 0, part);
    }
}

bool data_is_written(const struct simurgh *v, const struct inode *inode, uint64_t size,
                     uint64_t offset)
{
    if (offset + size > inode->size)
        return false;
    for (uint64_t done = 0; done < size; done += within_block(offset + done, size - done))
        if (!byte_at(v, inode, offset + done))
            return false;
    return true;
}

/* Zeroes [offset, end), as far as it lies in the block of `offset`. */
static void zero_in_block(struct simurgh *v, const struct inode *inode, uint64_t offset,
                          uint64_t end)
{
    char *start = offset < end ? byte_at(v, inode, offset) : NULL;
    if (start)
        pm_zero(&v->pool, start, within_block(offset, end - offset));
}

static void begin_change(struct simurgh *v, struct inode *inode)
{
    if (v->identity.user != 0 && inode->mode & (S_ISUID | S_ISGID)) {
        STORE(inode->mode, mode_without_privilege(v, inode));
        pm_persist(&v->pool, inode, LINE_BYTES);
    }
}

/* Makes all that went before durable, and only then the new size. */
static void end_change(struct simurgh *v, struct inode *inode, uint64_t size)
{
    if (size > inode->size)
        pm_fence(&v->pool);
    if (size == inode->size) {
        inode_stamp(v, inode, true, false);
        pm_fence(&v->pool);
        return;
    }
    STEP(Data_SetSize, offset_of(v, inode));
    STORE(inode->size, size);
    STORE(inode->mtime_ns, now_ns(v));
    STORE(inode->ctime_ns, inode->mtime_ns);
    pm_persist(&v->pool, inode, LINE_BYTES);
}

static void trim(struct simurgh *v, struct actor *self, struct inode *inode)
{
    map_remove(v, self, inode, blocks_for(inode->size), UINT64_MAX);
}

/* Takes blocks for the holes that start at `words`, up to `limit` of them. */
static uint64_t take_for_holes(struct simurgh *v, struct actor *self, struct inode *inode,
                               const uint64_t *words, uint64_t limit)
{
    uint64_t holes = 1;
    while (holes < limit && !words[holes])
        holes++;
    uint64_t affinity = offset_of(v, inode) / sizeof *inode;
    uint64_t count = blocks_take(v, self, affinity, holes, offset_of(v, words));
    inode->blocks += count;
    return count;
}

static void map_run(struct simurgh *v, uint64_t *words, uint64_t count, uint64_t first_word)
{
    STEP(Data_Map, offset_of(v, words));
    for (uint64_t i = 0; i < count; i++)
        STORE(words[i], first_word + i * BLOCK_BYTES);
    pm_flush(&v->pool, words, count * sizeof *words);
}

/* Writes to a run of blocks that read as zero so far. Returns the bytes written: 0 when full. */
static uint64_t write_fresh(struct simurgh *v, struct actor *self, struct inode *inode,
                            const char *from, uint64_t size, uint64_t offset)
{
    uint64_t front = offset % BLOCK_BYTES;
    uint64_t start = offset - front;
    uint64_t adjacent, count = 1;
    uint64_t *words = map_reach(v, self, inode, offset / BLOCK_BYTES, &adjacent);
    if (!words)
        return 0;
    uint64_t block = *words & MAP_BLOCK;
    if (block) {
        /* Already the file's, but a helper must know which word to flush. */
        blocks_note(self, offset_of(v, words), block / BLOCK_BYTES, 1);
    } else {
        count = take_for_holes(v, self, inode, words, MIN(adjacent, blocks_for(front + size)));
        if (!count)
            return 0;
        block = self->loose.first * BLOCK_BYTES;
    }
    size = MIN(size, count * BLOCK_BYTES - front);
    uint64_t visible_end = MIN(start + count * BLOCK_BYTES, inode->size);
    if (front)
        pm_zero(&v->pool, address_at(v, block), front);
    pm_copy(&v->pool, address_at(v, block + front), from, size);
    if (offset + size < visible_end)
        pm_zero(&v->pool, address_at(v, block + front + size), visible_end - (offset + size));
    bool visible = start < inode->size;
    if (visible)
        pm_fence(&v->pool);
    map_run(v, words, count, block);
    /* If this thread died before the word was durable, another could overwrite the block and
     * return, and a power failure would still lose that write (C3). */
    if (visible)
        pm_fence(&v->pool);
    blocks_keep(self);
    return size;
}

ssize_t data_write(struct simurgh *v, struct actor *self, struct inode *inode, const char *from,
                   uint64_t size, uint64_t offset)
{
    begin_change(v, inode);
    zero_in_block(v, inode, inode->size, offset);
    uint64_t done = 0;
    for (uint64_t part = 1; part && done < size; done += part) {
        char *to = byte_at(v, inode, offset + done);
        part = within_block(offset + done, size - done);
        if (to)
            pm_copy(&v->pool, to, from + done, part);
        else
            part = write_fresh(v, self, inode, from + done, size - done, offset + done);
    }
    if (done)
        end_change(v, inode, MAX(inode->size, offset + done));
    if (done < size)
        trim(v, self, inode);
    return done ? (ssize_t)done : -ENOSPC;
}

void data_truncate(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t size)
{
    INVARIANT(C2, self->editing == offset_of(v, inode));
    bool shrinks = size < inode->size;
    begin_change(v, inode);
    zero_in_block(v, inode, inode->size, size);
    end_change(v, inode, size);
    if (shrinks)
        trim(v, self, inode);
}

/* The blocks are marked unwritten rather than zeroed. */
int data_allocate(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t offset,
                  uint64_t end)
{
    INVARIANT(C4, self->editing == offset_of(v, inode));
    uint64_t last = blocks_for(end);
    if (last - offset / BLOCK_BYTES > blocks_free(v) + inode->blocks)
        return -ENOSPC;
    begin_change(v, inode);
    zero_in_block(v, inode, inode->size, end);
    for (uint64_t index = offset / BLOCK_BYTES, count; index < last; index += count) {
        uint64_t adjacent;
        uint64_t *words = map_reach(v, self, inode, index, &adjacent);
        count = 1;
        if (words && *words)
            continue;
        count = words ? take_for_holes(v, self, inode, words, MIN(adjacent, last - index)) : 0;
        if (!count) {
            trim(v, self, inode);
            return -ENOSPC;
        }
        map_run(v, words, count, self->loose.first * BLOCK_BYTES | MAP_UNWRITTEN);
        if (index * BLOCK_BYTES < inode->size)
            pm_fence(&v->pool);
        blocks_keep(self);
    }
    end_change(v, inode, MAX(inode->size, end));
    return 0;
}

void data_punch(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t offset,
                uint64_t end)
{
    INVARIANT(C5, self->editing == offset_of(v, inode));
    begin_change(v, inode);
    if (offset % BLOCK_BYTES)
        zero_in_block(v, inode, offset, end);
    if (end / BLOCK_BYTES >= blocks_for(offset))
        zero_in_block(v, inode, end - end % BLOCK_BYTES, end);
    map_remove(v, self, inode, blocks_for(offset), end / BLOCK_BYTES);
    end_change(v, inode, inode->size);
}

/* The dead actor's call took effect if it stored the size; whichever size we see is made durable
 * before any block beyond it is freed. */
void data_repair(struct simurgh *v, struct actor *dead)
{
    if (!dead->editing)
        return;
    struct inode *inode = inode_at(v, dead->editing);
    STEP(Data_Repair, dead->editing);
    pm_persist(&v->pool, inode, sizeof *inode);
    trim(v, dead, inode);
    STORE(inode->blocks, map_count(v, inode->map, map_height(inode->map)));
    STORE(dead->editing, 0);
}
