// SPDX-License-Identifier: GPL-2.0-or-later
#include "pools.h"

#include "files.h"
#include "log.h"
#include "stacks.h"

enum { NR_OPENAT2 = 437 };

static void log_size(UInt kind, UInt number, ULong bytes)
{
    session->pools[number].bytes = min_of(bytes, CL_POOL_SPAN_BYTES - 1);
    log_event(CL_RESIZE, kind, stack_here(), pool_end(number), NULL, 0);
}

static void refresh_one(UInt number, Bool may_be_moved_in)
{
    struct cl_pool *pool = &session->pools[number];
    struct vg_stat status;
    Bool exists = !sr_isError(VG_(stat)(session->pool_paths[number], &status));
    if (pool->exists && (!exists || status.dev != pool->device || status.ino != pool->inode)) {
        pool->exists = 0;
        pool->generation++;
        log_size(CL_REMOVED, number, 0);
    }
    if (exists && !pool->exists) {
        if (may_be_moved_in && status.size > 0)
            refuse("the workload moved or linked another file to the pool's path, so the stores "
                   "that filled it were not recorded. Create the pool with --setup");
        pool->device = status.dev;
        pool->inode = status.ino;
        pool->exists = 1;
        log_size(CL_CREATED, number, status.size);
    } else if (exists && !VKI_S_ISCHR(status.mode) && (ULong)status.size != pool->bytes) {
        log_size(CL_RESIZED, number, status.size);
    }
}

static void refresh_all(Bool may_be_moved_in)
{
    if (follows_files())
        return;
    log_lock();
    for (UInt number = 0; number < session->pool_count; number++)
        refresh_one(number, may_be_moved_in);
    log_unlock();
}

void pools_refresh(void)
{
    refresh_all(False);
}

static Int if_regular(Int file)
{
    return file >= 0 && session->pools[file].type == CL_REGULAR_FILE ? file : -1;
}

Int pool_of_file(ULong device, ULong inode)
{
    if (follows_files())
        return if_regular(cl_file_of_inode(session, device, inode));
    for (UInt i = 0; i < session->pool_count; i++) {
        const struct cl_pool *pool = &session->pools[i];
        if (pool->exists && pool->device == device && pool->inode == inode)
            return (Int)i;
    }
    return -1;
}

Int pool_of_fd(Int fd)
{
    struct vg_stat status;
    if (follows_files())
        return if_regular(file_of_fd(fd));
    if (VG_(fstat)(fd, &status) != 0 || !(VKI_S_ISREG(status.mode) || VKI_S_ISCHR(status.mode)))
        return -1;
    /* Another process may have created a pool a moment ago, and not have logged it yet. */
    for (UInt i = 0; i < session->pool_count && session->recording; i++) {
        if (!session->pools[i].exists) {
            pools_refresh();
            break;
        }
    }
    return pool_of_file(status.dev, status.ino);
}

Int pool_of_path(Int folder_fd, const HChar *path)
{
    struct vki_stat status = {0};
    if (raw_syscall(__NR_newfstatat, folder_fd, (UWord)path, (UWord)&status, 0) != 0)
        return -1;
    return pool_of_file(status.st_dev, status.st_ino);
}

void pools_after_syscall(UInt number, const UWord *args)
{
    switch (number) {
    case __NR_open:
    case __NR_openat:
    case __NR_open_by_handle_at:
        if (args[number == __NR_open ? 1 : 2] & (VKI_O_CREAT | VKI_O_TRUNC))
            pools_refresh();
        break;
    case NR_OPENAT2:
    case __NR_creat:
    case __NR_mknod:
    case __NR_mknodat:
    case __NR_truncate:
    case __NR_ftruncate:
    case __NR_unlink:
    case __NR_unlinkat:
        pools_refresh();
        break;
    case __NR_rename:
    case __NR_renameat:
    case __NR_renameat2:
    case __NR_link:
    case __NR_linkat:
    case __NR_symlink:
    case __NR_symlinkat:
        refresh_all(True);
        break;
    default:
        break;
    }
}
