/* The owners of advisory locks: processes and open file descriptions.
 *
 * An owner lives while any process has the kernel's shared lock on the owner's byte of the pool.
 * That lock belongs to a token: a mapping of the pool whose descriptor is closed. fork copies it.
 */
#include <sys/mman.h>

#include "file_locks.h"
#include "lock_owners.h"
#include "processes.h"

#define OWNERS (USER_BYTES - OWNER_BYTES)

bool pool_is_held(const struct simurgh *v, off_t byte)
{
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    int fd = pool_reopen(v, O_RDONLY);
    if (fd < 0)
        return true;
    bool held = fcntl(fd, F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
    close(fd);
    return held;
}

/* Skips ids that are still held: the counter restarts with the shared DRAM, and an exec handover
 * can keep an owner alive for longer than that. */
static uint32_t unused_id(struct simurgh *v, int fd)
{
    for (;;) {
        uint32_t id = ADD(v->shared->advisory.owners, 1) % (OWNERS - 1) + 1;
        if (pool_lock(fd, F_OFD_SETLK, F_WRLCK, OWNER_BYTES + id) == 0)
            return id;
        if (errno != EAGAIN)
            return 0;
    }
}

int simurgh_hold_owner(struct simurgh *v, struct simurgh_owner *owner)
{
    ENTRY(v);
    int fd = owner->id < OWNERS ? pool_reopen(v, O_RDWR) : -1;
    if (fd < 0)
        return -ENOLCK;
    uint32_t id = owner->id ? owner->id : unused_id(v, fd);
    void *token = id && pool_lock(fd, F_OFD_SETLK, F_RDLCK, OWNER_BYTES + id) == 0
                      ? mmap(NULL, v->pool.alignment, PROT_NONE, MAP_SHARED, fd, 0)
                      : MAP_FAILED;
    close(fd);
    if (token == MAP_FAILED)
        return -ENOLCK;
    if (owner->pid > 0)
        madvise(token, v->pool.alignment, MADV_DONTFORK);
    owner->token = token;
    STORE(owner->id, id);
    return 0;
}

void simurgh_drop_owner(struct simurgh *v, struct simurgh_owner *owner)
{
    ENTRY(v);
    munmap(owner->token, v->pool.alignment);
    advisory_owner_left(v, owner->id);
    *owner = (struct simurgh_owner){0};
}
