/* The exec handover: keeping open files and lock owners alive while a process runs exec.
 *
 * A process's slot and its lock owners live through mappings of the pool, which exec removes. The
 * handover is a descriptor of the pool, which exec keeps. It has the kernel's locks of those
 * owners, and a process slot of its own that pins the files.
 */
#include "descriptors.h"
#include "pins.h"
#include "processes.h"

static int keep_alive(struct simurgh *v, int fd, int slot, struct simurgh_legacy legacy)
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

/* Takes a process slot for a read-only descriptor. Taking one needs a writable descriptor, but the
 * next program must not inherit a way to write to the pool. */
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
        error = keep_alive(v, fd, slot, legacies[i]);
    if (error)
        close(fd);
    return error ? error : fd;
}
