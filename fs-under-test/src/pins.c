/* Keeping a file alive while it is open. Each descriptor pins its inode in a table in shared DRAM,
 * where it can be seen by whoever removes the last name, and dropped if its process dies. */
#include "pins.h"
#include "actors.h"
#include "locks.h"
#include "slabs.h"

void pin_set(struct simurgh *v, int process, uint32_t index, uint64_t inode)
{
    /* The count goes up first. A death in between leaves it too high, which only costs a scan. */
    ADD(shadow_of(v, inode)->pins, 1);
    STEP(Pin_Set, inode);
    PUBLISH(v->shared->pins[process][index], inode);
}

static bool is_pinned(const struct simurgh *v, uint64_t inode)
{
    const struct shared *shared = v->shared;
    uint64_t forks;
    /* A fork can copy a pin from a table that is yet to be scanned into one that has been. */
    do {
        forks = LOAD(shared->forks);
        for (uint32_t process = 0; process < LOAD(shared->process_count); process++)
            for (uint32_t i = 0; i < LOAD(shared->processes[process].pin_count); i++)
                if (LOAD(shared->pins[process][i]) == inode)
                    return true;
    } while (forks != LOAD(shared->forks));
    return false;
}

bool pin_outlives(struct simurgh *v, uint64_t inode)
{
    struct shadow *shadow = shadow_of(v, inode);
    if (LOAD(shadow->pins) == 0)
        return false;
    /* Set before the scan, so whoever drops a pin that the scan finds will free the inode. */
    PUBLISH(shadow->may_be_orphan, 1);
    return is_pinned(v, inode);
}

static void free_if_orphan(struct simurgh *v, uint64_t object)
{
    struct actor *self = actor_begin(v);
    if (!self)
        return; /* in a signal handler: the space comes back with the next recovery */
    const struct inode *inode = inode_at(v, object);
    lock_take(v, self, guard_key(v, object));
    if ((LOAD(inode->head) & HEAD_BITS) == HEAD_VALID && LOAD(inode->links) == 0 &&
        !is_pinned(v, object)) {
        STORE(self->job.objects[VICTIM_INODE], object);
        STEP(Pin_FreeOrphan, object);
        object_invalidate(v, self, object);
    }
    actor_clean_up(v, self);
    actor_end(self);
}

/* May be repeated by whoever cleans up after a dead process. */
void pin_drop(struct simurgh *v, uint64_t *pin)
{
    uint64_t word = LOAD(*pin);
    uint64_t inode = word & ~PIN_LEAVING;
    if (!inode)
        return;
    struct shadow *shadow = shadow_of(v, inode);
    STEP(Pin_Drop, inode);
    if (word == inode) {
        INVARIANT(C15, LOAD(shadow->pins) > 0);
        STORE(*pin, inode | PIN_LEAVING);
        ADD(shadow->pins, -1);
    }
    if (LOAD(shadow->may_be_orphan))
        free_if_orphan(v, inode);
    STORE(*pin, 0);
}
