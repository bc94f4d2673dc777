/* A file's map: a radix tree of blocks, like a page table. A word of 0 is a hole. */
#include "filemap.h"
#include "blocks.h"

static uint64_t *child(const struct simurgh *v, uint64_t word, uint64_t index, unsigned height)
{
    return word_at(v, word & MAP_BLOCK) + index / map_span(height - 1) % MAP_FANOUT;
}

uint64_t map_find(const struct simurgh *v, const struct inode *inode, uint64_t index,
                  uint64_t *span)
{
    uint64_t word = inode->map;
    unsigned height = map_height(word);
    if (index >= map_span(height)) {
        *span = map_span(MAX_HEIGHT);
        return 0;
    }
    for (; height > 0 && word; height--)
        word = *child(v, word, index, height);
    *span = map_span(height) - index % map_span(height);
    return word;
}

/* Puts a node at `word`, whose first child is what was there. It is durable before it is linked,
 * since recovery follows whatever lies within the file's size. */
static bool add_node(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t *word,
                     unsigned root_height)
{
    if (!blocks_take(v, self, offset_of(v, inode) / sizeof *inode, 1, offset_of(v, word)))
        return false;
    uint64_t node = self->loose.first * BLOCK_BYTES;
    uint64_t first_line[LINE_BYTES / sizeof(uint64_t)] = {*word & ~MAP_HEIGHT};
    pm_copy(&v->pool, address_at(v, node), first_line, LINE_BYTES);
    pm_zero(&v->pool, address_at(v, node + LINE_BYTES), BLOCK_BYTES - LINE_BYTES);
    pm_fence(&v->pool);
    STEP(Data_LinkNode, offset_of(v, word));
    STORE(*word, node | (uint64_t)root_height << MAP_HEIGHT_SHIFT);
    pm_persist(&v->pool, word, sizeof *word);
    inode->blocks++;
    blocks_keep(self);
    return true;
}

uint64_t *map_reach(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t index,
                    uint64_t *adjacent)
{
    unsigned height = map_height(inode->map);
    while (index >= map_span(height)) {
        height++;
        if ((inode->map || index < map_span(height)) &&
            !add_node(v, self, inode, &inode->map, height))
            return NULL;
    }
    *adjacent = height ? MAP_FANOUT - index % MAP_FANOUT : 1;
    uint64_t *word = &inode->map;
    for (; height > 0; height--) {
        if (!*word && !add_node(v, self, inode, word, 0))
            return NULL;
        word = child(v, *word, index, height);
    }
    return word;
}

struct removal {
    struct simurgh *v;
    struct actor *self;
    struct inode *inode;
    uint64_t first, end;
};

/* Frees the blocks of `count` words, in runs. A word is durably gone before its block is free,
 * unless the whole inode is. */
static void free_words(const struct removal *removal, uint64_t *words, uint64_t count)
{
    struct simurgh *v = removal->v;
    uint64_t segment_blocks = v->shared->segment_blocks;
    for (uint64_t i = 0, run; i < count; i += run) {
        uint64_t block = words[i] / BLOCK_BYTES;
        run = 1;
        if (!block)
            continue;
        uint64_t limit = MIN(count - i, segment_blocks - block % segment_blocks);
        while (run < limit && words[i + run] / BLOCK_BYTES == block + run)
            run++;
        blocks_note(removal->self, offset_of(v, words + i), block, run);
        STEP(Data_Unmap, offset_of(v, words + i));
        for (uint64_t k = 0; k < run; k++)
            STORE(words[i + k], 0);
        if (removal->inode->head & HEAD_VALID)
            pm_persist(&v->pool, words + i, run * sizeof *words);
        removal->inode->blocks -= run;
        blocks_free_loose(v, removal->self);
    }
}

/* `word` stands for the file blocks from `base`. */
static void remove_below(const struct removal *removal, uint64_t *word, unsigned height,
                         uint64_t base)
{
    uint64_t end = base + map_span(height);
    if (!*word || end <= removal->first || base >= removal->end)
        return;
    uint64_t *children = word_at(removal->v, *word & MAP_BLOCK);
    if (height == 1) {
        uint64_t first = MAX(base, removal->first);
        free_words(removal, children + (first - base), MIN(end, removal->end) - first);
    }
    for (uint64_t i = 0; height > 1 && i < MAP_FANOUT; i++)
        remove_below(removal, children + i, height - 1, base + i * map_span(height - 1));
    if (removal->first <= base && end <= removal->end)
        free_words(removal, word, 1);
}

void map_remove(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t first,
                uint64_t end)
{
    struct removal removal = {v, self, inode, first, end};
    if (first < end)
        remove_below(&removal, &inode->map, map_height(inode->map), 0);
}

uint64_t map_count(const struct simurgh *v, uint64_t word, unsigned height)
{
    uint64_t count = word != 0;
    for (uint64_t i = 0; word && height > 0 && i < MAP_FANOUT; i++)
        count += map_count(v, word_at(v, word & MAP_BLOCK)[i], height - 1);
    return count;
}
