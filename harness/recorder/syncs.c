// SPDX-License-Identifier: GPL-2.0-or-later
#include "syncs.h"

#include "call_control.h"
#include "files.h"
#include "log.h"
#include "mappings.h"
#include "pools.h"
#include "ranges.h"
#include "side_files.h"
#include "stacks.h"

#include "pub_tool_stacktrace.h"

enum { MS_SYNC_FLAG = 4, BLOCK_BYTES = 512 };

static const UInt FREEZE_REQUEST = 0xc0045877;
static const UInt BTRFS_SYNC_REQUEST = 0x9408;

/* With --as, the file at a DAX device's path is a regular one that stands for the device. */
static Bool is_dax_device_path(const HChar *path)
{
    static const HChar prefix[] = "/dev/dax";
    return !(session->mode & CL_MODE_DISK) && VG_STREQN(sizeof prefix - 1, path, prefix) &&
           VG_(isdigit)(path[sizeof prefix - 1]);
}

static const HChar *numbered_variable(const HChar *prefix, UInt number)
{
    HChar name[32];
    VG_(snprintf)(name, sizeof name, "%s_%u", prefix, number);
    return VG_(getenv)(name);
}

/* An oracle opens an image in place of the device. Its environment pairs each image with a path
 * that the image stands for, and those of --as come after the first: see runner/redirect.c. */
static Bool is_image_of_dax_device(UInt pool)
{
    for (UInt number = 2;; number++) {
        const HChar *image = numbered_variable("CRASHLINE_IMAGE", number);
        const HChar *path = numbered_variable("CRASHLINE_POOL", number);
        if (!image || !path)
            return False;
        if (is_dax_device_path(path) && pool_of_path(VKI_AT_FDCWD, image) == (Int)pool)
            return True;
    }
}

static void note_if_dax_device(UInt pool, Int fd)
{
    static HChar path[CL_PATH_BYTES];
    if ((path_of_fd(fd, path) && is_dax_device_path(path)) ||
        (tracking && is_image_of_dax_device(pool)))
        session->pools[pool].is_dax_device = 1;
}

void syncs_describe_mapping(struct mapping *m, Int fd)
{
    struct vg_stat status;
    note_if_dax_device(m->pool, fd);
    m->has_read_only_fd =
        (raw_syscall(__NR_fcntl, fd, VKI_F_GETFL, 0, 0) & VKI_O_ACCMODE) == VKI_O_RDONLY;
    m->is_sparse_without_map_sync = !(self.mmap_flags & MAP_SYNC_FLAG) && !m->has_read_only_fd &&
                                    !session->pools[m->pool].is_dax_device &&
                                    VG_(fstat)(fd, &status) == 0 &&
                                    status.blocks * BLOCK_BYTES < (ULong)status.size;
}

static void log_sync(UInt kind, ULong offset, ULong bytes)
{
    self.has_exposed_store = False;
    log_event(CL_SYNC, kind, stack_here(), offset, &bytes, sizeof bytes);
}

void syncs_log_durable_write(ULong offset, ULong bytes)
{
    log_sync(CL_SYNC_WRITE, offset, bytes);
}

static Bool is_file_sync(UInt number)
{
    return number == __NR_fsync || number == __NR_fdatasync;
}

static Bool is_mapping_sync(UInt number, const UWord *args)
{
    return number == __NR_msync && (args[2] & MS_SYNC_FLAG);
}

static Bool is_file_system_sync(UInt number, const UWord *args)
{
    if (number == __NR_ioctl)
        return (UInt)args[1] == FREEZE_REQUEST || (UInt)args[1] == BTRFS_SYNC_REQUEST;
    return number == __NR_sync || number == __NR_syncfs;
}

static Bool is_called_by_pmdk(void)
{
    enum { FRAMES = 2 };
    Addr ips[FRAMES];
    UInt count = VG_(get_StackTrace)(self_tid, ips, FRAMES, NULL, NULL, 0);
    DiEpoch epoch = VG_(current_DiEpoch)();
    const DebugInfo *object = VG_(find_DebugInfo)(epoch, ips[count - 1]);
    const HChar *library = object ? VG_(DebugInfo_get_soname)(object) : NULL;
    const HChar *function;
    return (library && VG_STREQN(7, library, "libpmem")) ||
           (VG_(get_fnname)(epoch, ips[count - 1], &function) && VG_STREQN(4, function, "pmem"));
}

static Bool syncs_dax_device(UInt number, const UWord *args)
{
    if (is_mapping_sync(number, args)) {
        const struct mapping *m = mapping_within(args[0], args[0] + args[1]);
        return m && m->shared && !m->has_read_only_fd && session->pools[m->pool].is_dax_device;
    }
    Int pool = is_file_sync(number) ? pool_of_fd((Int)args[0]) : -1;
    if (pool >= 0)
        note_if_dax_device(pool, (Int)args[0]);
    return pool >= 0 && session->pools[pool].is_dax_device;
}

void syncs_before_syscall(UInt number, const UWord *args)
{
    if (!is_file_sync(number) && !is_mapping_sync(number, args) &&
        !is_file_system_sync(number, args))
        return;
    log_event(CL_SYNC_BEGINS, 0, 0, 0, NULL, 0);
    /* A DAX device has no sync. But an oracle must see what its native runs see, and PMDK makes
     * these calls only because it finds a regular file. */
    if (syncs_dax_device(number, args) && !tracking && !is_called_by_pmdk())
        call_control_fail(VKI_EINVAL);
}

static void log_fsync(Int pool)
{
    if (pool >= 0 && session->pools[pool].exists && !session->pools[pool].is_dax_device)
        log_sync(CL_FSYNC, pool_start(pool), session->pools[pool].bytes);
}

/* `fd` is -1 for all file systems. */
static void after_sync_of_file_system(Int fd)
{
    struct vg_stat status;
    if (fd >= 0 && VG_(fstat)(fd, &status) != 0)
        return;
    UInt count = max_of(session->pool_count, session->file_count);
    Bool covers_all = follows_files();
    for (UInt pool = 0; pool < count && fd >= 0; pool++)
        if (session->pools[pool].exists && session->pools[pool].device != status.dev)
            covers_all = False;
    if (covers_all)
        log_sync(CL_SYNC_ALL, 0, 0);
    for (UInt pool = 0; pool < count && !covers_all; pool++)
        if (fd < 0 || session->pools[pool].device == status.dev)
            log_fsync((Int)pool);
}

static void after_msync(Addr start, SizeT bytes)
{
    const struct mapping *m;
    Addr stop = start + VG_PGROUNDUP(bytes);
    FOR_EACH_MAPPED_PART (m, at, part_end, start, stop) {
        if (m->shared && !m->has_read_only_fd && !session->pools[m->pool].is_dax_device)
            log_sync(CL_MSYNC, logged_offset(m, at), part_end - at);
    }
}

/* A store log speaks of addresses, so each of the file's mappings is named as well. */
static void after_fsync_of_any_file(Int fd)
{
    struct vg_stat status;
    ULong span = VG_(fstat)(fd, &status) == 0 ? ranges_span_of(status.dev, status.ino, False) : 0;
    if (!span)
        return;
    const struct mapping *m;
    FOR_EACH_MAPPED_PART (m, at, part_end, 0, ~(Addr)0) {
        if (m->offset - span < CL_SPAN_BYTES)
            log_sync(CL_MSYNC, logged_offset(m, at), part_end - at);
    }
    log_sync(CL_FSYNC, span, CL_SPAN_BYTES);
}

void syncs_after_syscall(UInt number, const UWord *args)
{
    if (is_mapping_sync(number, args))
        after_msync(args[0], args[1]);
    else if (is_file_sync(number) && follows_registrations())
        after_fsync_of_any_file((Int)args[0]);
    else if (is_file_sync(number))
        log_fsync(follows_files() ? file_of_fd((Int)args[0]) : pool_of_fd((Int)args[0]));
    else if (is_file_system_sync(number, args))
        after_sync_of_file_system(number == __NR_sync ? -1 : (Int)args[0]);
}
