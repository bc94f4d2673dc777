/* The steps of faults that are too long to stand in faults.toml. */
#include "directory.h"
#include "faults.h"
#include "slabs.h"

void faulty_set_word(const struct pool *pool, uint64_t offset, uint64_t value)
{
    STORE(*(uint64_t *)(pool->base + offset), value);
    pm_persist(pool, pool->base + offset, sizeof value);
}

void faulty_copy(const struct pool *pool, char *to, const char *from, uint64_t size)
{
    uint64_t front = MIN(-(uintptr_t)to % LINE_BYTES, size);
    uint64_t whole = (size - front) / LINE_BYTES * LINE_BYTES;
    memcpy(to, from, front);
    pool->copy(to + front, from + front, whole, PMEM2_F_MEM_NONTEMPORAL | PMEM2_F_MEM_NODRAIN);
    memcpy(to + front + whole, from + front + whole, size - front - whole);
}

void faulty_flush_row(const struct pool *pool, uint64_t block, uint64_t slot)
{
    pm_flush(pool, pool->base + block, LINE_BYTES);
    pm_flush(pool, pool->base + slot, LINE_BYTES);
}

/* The top bit of the version stands for a timestamp that is still the last holder's. */
#define LOCK_UNSTAMPED (1UL << 63)

void faulty_stamp_lock(const struct actor *self, uint64_t *lock)
{
    uint64_t word = LOAD(*lock);
    if ((word & LOCK_HOLDER) != self->id || !SWAP_IF(*lock, word, word | LOCK_UNSTAMPED))
        return;
    STEP(Lock_SetStamp, self->id);
    (void)SWAP_IF(*lock, word | LOCK_UNSTAMPED, word);
}

void faulty_steal_unstamped(const uint64_t *lock, uint64_t word)
{
    if (word & LOCK_UNSTAMPED)
        (void)SWAP_IF(*(uint64_t *)lock, word, word & ~(LOCK_UNSTAMPED | LOCK_HOLDER));
}

/* The format gives each row a link. Reading them all and storing them all makes them one field. */
static _Thread_local struct {
    uint64_t tail;
    uint64_t links[ROWS];
} remembered;

static struct directory *block_of_tail(const struct simurgh *v, uint64_t tail)
{
    return address_at(v, tail - tail % sizeof(struct directory));
}

void faulty_remember_links(const struct simurgh *v, const struct job *job)
{
    remembered.tail = job->tail;
    for (int row = 0; job->tail && row < ROWS; row++)
        remembered.links[row] = LOAD(block_of_tail(v, job->tail)->rows[row].next);
}

void faulty_restore_links(struct simurgh *v, const struct job *job)
{
    struct row *rows = block_of_tail(v, job->tail)->rows;
    for (int row = 0; remembered.tail == job->tail && row < ROWS; row++)
        if (LOAD(rows[row].next) != remembered.links[row])
            STORE(rows[row].next, remembered.links[row]);
    remembered.tail = 0;
}

/* Step 6 of the published Delete: frees the empty hash blocks of all rows, with one row locked. */
void faulty_free_empty_blocks(struct simurgh *v, struct actor *self)
{
    struct directory *dir = address_at(v, self->job.dir);
    for (struct row *row = dir->rows; row < dir->rows + ROWS; row++) {
        uint64_t block = LOAD(row->next);
        if (!block || !dir_is_empty(v, block))
            continue;
        STEP(Delete6_UnlinkBlock, block);
        faulty_set_word(&v->pool, offset_of(v, &row->next), 0);
        object_invalidate(v, self, block);
        object_release(v, block);
    }
}
