// SPDX-License-Identifier: GPL-2.0-or-later
/* What system calls do to the pools' files: P8 and P11. */
#include "tool.h"

enum {
    MS_SYNC_FLAG = 4,
    O_DSYNC_FLAG = 010000, /* O_SYNC includes it */
    RWF_SYNC_FLAGS = 0x2 | 0x4,
    RWF_APPEND_FLAG = 0x10,
    FALLOC_ZEROES = 0x02 | 0x10,
    FALLOC_SHIFTS = 0x08 | 0x20,
    MADV_REMOVE_ADVICE = 9,
    NR_OPENAT2 = 437,
    STOP_WAIT_ATTEMPTS = 2000,
    SAFE_READERS_MAX = 4,
};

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

void pool_refresh(Bool may_be_moved_in)
{
    log_lock();
    for (UInt number = 0; number < session->pool_count; number++)
        refresh_one(number, may_be_moved_in);
    log_unlock();
}

/* Kept open, since closing it would drop the program's POSIX locks on the pool. */
static Int pool_reader(UInt number)
{
    static struct {
        Bool is_open;
        Int fd;
        UInt generation;
    } readers[CL_POOLS_MAX];
    UInt generation = session->pools[number].generation;
    if (readers[number].is_open && readers[number].generation == generation)
        return readers[number].fd;
    if (readers[number].is_open)
        VG_(close)(readers[number].fd);
    Int fd = VG_(fd_open)(session->pool_paths[number], VKI_O_RDONLY, 0);
    /* Valgrind sets only a few descriptors aside, and dies if they run out. */
    if (fd >= 0 && number < SAFE_READERS_MAX)
        fd = VG_(safe_fd)(fd);
    else if (fd >= 0)
        raw_syscall(__NR_fcntl, fd, VKI_F_SETFD, VKI_FD_CLOEXEC, 0);
    if (fd >= 0 && tracking) /* the kernel counts this open too */
        __atomic_add_fetch(&tracking->opens, 1, __ATOMIC_RELAXED);
    readers[number].is_open = fd >= 0;
    readers[number].fd = fd;
    readers[number].generation = generation;
    return fd;
}

static void log_sync(UInt kind, ULong offset, ULong bytes)
{
    self.in_window = False;
    log_event(CL_SYNC, kind, stack_here(), offset, &bytes, sizeof bytes);
}

static void log_fsync(Int pool)
{
    if (pool >= 0 && session->pools[pool].exists)
        log_sync(CL_FSYNC, pool_start(pool), session->pools[pool].bytes);
}

/* `fd` is -1 for all file systems. */
static void after_sync_of_file_system(Int fd)
{
    struct vg_stat status;
    if (fd >= 0 && VG_(fstat)(fd, &status) != 0)
        return;
    for (UInt pool = 0; pool < session->pool_count; pool++)
        if (fd < 0 || session->pools[pool].device == status.dev)
            log_fsync((Int)pool);
}

/* The bytes come from the file, which serves every call alike. `start` is within the file. */
static void log_file_write(UInt pool, ULong start, ULong bytes, Bool durable)
{
    static UChar buffer[CL_PAYLOAD_MAX_BYTES];
    UInt flags = CL_STORE_KERNEL;
    UInt stack = stack_here();
    log_lock();
    pool_refresh(False);
    ULong end = min_of(start + bytes, session->pools[pool].bytes);
    Int reader = start < end ? pool_reader(pool) : -1;
    Bool is_readable = pool < SAFE_READERS_MAX || pool_of_fd(reader) == (Int)pool;
    for (ULong at = start; at < end; flags |= CL_STORE_JOINED) {
        Long got =
            raw_syscall(__NR_pread64, reader, (UWord)buffer, min_of(end - at, sizeof buffer), at);
        if (got <= 0 || !is_readable) {
            refuse("cannot read back what the workload wrote to the pool. Make the pool readable, "
                   "and have the workload close only its own descriptors");
            break;
        }
        log_event(CL_STORE, flags, stack, pool_start(pool) + at, buffer, got);
        at += got;
    }
    self.in_window = True;
    if (durable && start < end)
        log_sync(CL_SYNC_WRITE, pool_start(pool) + start, end - start);
    log_unlock();
}

/* `offset` is -1 for a write at the descriptor's position. */
static void after_write(UWord fd, Long offset, ULong bytes, UWord call_flags)
{
    Int pool = bytes ? pool_of_fd((Int)fd) : -1;
    if (pool < 0)
        return;
    Long open_flags = raw_syscall(__NR_fcntl, fd, VKI_F_GETFL, 0, 0);
    if (offset == -1) {
        offset = VG_(lseek)((Int)fd, 0, VKI_SEEK_CUR) - (Long)bytes;
    } else if ((open_flags & VKI_O_APPEND) || (call_flags & RWF_APPEND_FLAG)) {
        pool_refresh(False);
        offset = (Long)(session->pools[pool].bytes - bytes);
    }
    log_file_write(pool, offset, bytes,
                   (open_flags & O_DSYNC_FLAG) || (call_flags & RWF_SYNC_FLAGS));
}

/* splice and copy_file_range have advanced the offset that their fourth argument points to. */
static void after_copy(const UWord *args, ULong bytes)
{
    after_write(args[2], args[3] ? *(const Long *)args[3] - (Long)bytes : -1, bytes, 0);
}

static void after_fallocate(const UWord *args)
{
    Int pool = pool_of_fd((Int)args[0]);
    if (pool < 0)
        return;
    if (args[1] & FALLOC_SHIFTS)
        refuse("the workload shifted the pool's contents with fallocate, for which there is no "
               "crash rule. Do that in --setup");
    /* Only bytes that the file already had can change; growth is P11. */
    ULong bytes = session->pools[pool].bytes;
    if ((args[1] & FALLOC_ZEROES) && args[2] < bytes)
        log_file_write(pool, args[2], min_of(args[3], bytes - args[2]), False);
    pool_refresh(False);
}

static void after_call_on_pages(UInt number, Addr start, SizeT bytes)
{
    const struct mapping *m;
    Addr stop = start + VG_PGROUNDUP(bytes);
    FOR_EACH_MAPPED_PART (m, at, part_end, start, stop) {
        if (m->shared && number == __NR_msync)
            log_sync(CL_MSYNC, logged_offset(m, at), part_end - at);
        else if (m->shared)
            log_file_write(m->pool, offset_in(m, at) - pool_start(m->pool), part_end - at, False);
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

/* The kernel finishes these at a moment that no system call shows. */
static void after_io_submit(const struct vki_iocb *const *requests, UWord accepted)
{
    for (UWord i = 0; i < accepted; i++)
        if (requests[i]->aio_lio_opcode != VKI_IOCB_CMD_PREAD &&
            requests[i]->aio_lio_opcode != VKI_IOCB_CMD_PREADV &&
            is_pool_fd((Int)requests[i]->aio_fildes))
            refuse("the workload writes the pool with asynchronous I/O, which cannot be put in "
                   "order. Switch it to synchronous calls");
}

/* A process that is stopped while it holds the lock would stall all the others, the one that means
 * to continue it included. So the sender holds the lock until the signal has taken effect. */
void writes_before_syscall(UInt number, const UWord *args)
{
    Int target = (Int)args[0];
    if (number != __NR_kill || (args[1] != VKI_SIGSTOP && args[1] != VKI_SIGTSTP) || target == 0 ||
        target == -1 || target == VG_(getpid)() || target == -VG_(getpgrp)())
        return;
    log_lock();
    self.holds_lock_for_signal = True;
}

HChar process_state(const HChar *format, Int id)
{
    HChar text[512];
    VG_(snprintf)(text, sizeof text, format, id);
    Int fd = VG_(fd_open)(text, VKI_O_RDONLY, 0);
    if (fd < 0)
        return 0;
    Int bytes = VG_(read)(fd, text, sizeof text - 1);
    VG_(close)(fd);
    text[bytes > 0 ? bytes : 0] = 0;
    const HChar *name_end = VG_(strrchr)(text, ')');
    return name_end ? name_end[2] : (HChar)0;
}

static Bool is_running(Int pid)
{
    HChar state = process_state("/proc/%d/stat", pid);
    return state != 0 && state != 'T' && state != 'Z';
}

static void after_stop_signal(Int target, Bool certain)
{
    struct vki_timespec pause = {0, 100000};
    for (UInt attempt = 0; certain && attempt < STOP_WAIT_ATTEMPTS; attempt++) {
        if (!is_running(target < 0 ? -target : target))
            break;
        raw_syscall(__NR_nanosleep, (UWord)&pause, 0, 0, 0);
    }
    self.holds_lock_for_signal = False;
    log_unlock();
}

void writes_after_syscall(UInt number, const UWord *args, SysRes result)
{
    if (self.holds_lock_for_signal)
        after_stop_signal((Int)args[0], !sr_isError(result) && args[1] == VKI_SIGSTOP);
    if (sr_isError(result))
        return;
    UWord value = sr_Res(result);
    switch (number) {
    case __NR_write:
    case __NR_writev:
    case __NR_sendfile:
        after_write(args[0], -1, value, 0);
        break;
    case __NR_pwrite64:
    case __NR_pwritev:
    case __NR_pwritev2:
        after_write(args[0], (Long)args[3], value, number == __NR_pwritev2 ? args[5] : 0);
        break;
    case __NR_splice:
    case __NR_copy_file_range:
        after_copy(args, value);
        break;
    case __NR_fallocate:
        after_fallocate(args);
        break;
    case __NR_io_submit:
        after_io_submit((const struct vki_iocb *const *)args[2], value);
        break;
    case __NR_msync:
        if (args[2] & MS_SYNC_FLAG)
            after_call_on_pages(number, args[0], args[1]);
        break;
    case __NR_madvise:
        if (args[2] == MADV_REMOVE_ADVICE)
            after_call_on_pages(number, args[0], args[1]);
        break;
    case __NR_fsync:
    case __NR_fdatasync:
        if (follows_registrations())
            after_fsync_of_any_file((Int)args[0]);
        else
            log_fsync(pool_of_fd((Int)args[0]));
        break;
    case __NR_sync:
    case __NR_syncfs:
        after_sync_of_file_system(number == __NR_sync ? -1 : (Int)args[0]);
        break;
    case __NR_open:
    case __NR_openat:
        if (args[number == __NR_open ? 1 : 2] & (VKI_O_CREAT | VKI_O_TRUNC))
            pool_refresh(False);
        break;
    case NR_OPENAT2:
    case __NR_creat:
    case __NR_truncate:
    case __NR_ftruncate:
    case __NR_unlink:
    case __NR_unlinkat:
        pool_refresh(False);
        break;
    case __NR_rename:
    case __NR_renameat:
    case __NR_renameat2:
    case __NR_link:
    case __NR_linkat:
    case __NR_symlink:
    case __NR_symlinkat:
        pool_refresh(True);
        break;
    default:
        break;
    }
}
