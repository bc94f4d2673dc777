/* What must outlast one address space: the owners of advisory locks, and open files during exec.
 *
 * An owner lives while anyone has the kernel's shared lock on its byte of the pool. As for a
 * process's slot, that lock hangs on a token, which fork copies. During exec there is no address
 * space, and a bequest stands in: a descriptor of the pool with the same locks and a slot of its
 * own.
 */
#include <sys/mman.h>

#include "bequests.h"
#include "descriptors.h"
#include "file_locks.h"
#include "pins.h"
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

/* The count starts anew with the shared DRAM, which a bequest can outlast. */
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

static int bequeath(struct simurgh *v, int fd, int slot, struct simurgh_legacy legacy)
{
    if (legacy.owner && pool_lock(fd, F_OFD_SETLK, F_RDLCK, OWNER_BYTES + legacy.owner) != 0)
        return -errno;
    struct file *file = file_get(v, legacy.file);
    if (!file)
        return 0;
    uint32_t index = file - v->files;
    raise_mark(&v->shared->processes[slot].pin_count, index + 1);
    if (!v->shared->pins[slot][index])
        pin_set(v, slot, index, file->handle.inode);
    ADD(v->shared->forks, 1);
    file_put(v, file);
    return 0;
}

/* Only a writer can take a slot, but a program must never inherit a way to write to the pool. */
static int slot_for_reader(struct simurgh *v, int reader)
{
    int writer = pool_reopen(v, O_RDWR);
    if (writer < 0)
        return -errno;
    int slot = process_take_slot(v, writer);
    if (slot < 0 || pool_lock(writer, F_OFD_SETLK, F_RDLCK, PROCESS_BYTES + slot) != 0 ||
        pool_lock(reader, F_OFD_SETLK, F_RDLCK, PROCESS_BYTES + slot) != 0)
        slot = -EUSERS;
    close(writer);
    return slot;
}

int simurgh_bequeath(struct simurgh *v, const struct simurgh_legacy *legacies, size_t count)
{
    ENTRY(v);
    int fd = pool_reopen(v, O_RDONLY);
    if (fd < 0)
        return -errno;
    int slot = slot_for_reader(v, fd);
    int error = MIN(slot, 0);
    for (size_t i = 0; !error && i < count; i++)
        error = bequeath(v, fd, slot, legacies[i]);
    if (error)
        close(fd);
    return error ? error : fd;
}
