// SPDX-License-Identifier: GPL-2.0-or-later
#include "unsupported.h"

#include "call_control.h"
#include "mappings.h"
#include "pools.h"

enum {
    /* As in harness/crashline/sandbox/valgrind.py. Threads that are ending still hold a slot. */
    SPARE_THREAD_SLOTS = 16,
    MREMAP_DONTUNMAP_FLAG = 4,
    AIO_POLL_OPCODE = 5,
    VECTOR_PARTS_MAX = 1024,
    IN_THE_ARGUMENT = -1,
    CLONE_REQUEST = 0x40049409,
    CLONE_RANGE_REQUEST = 0x4020940d,
};

/* Requests that let the kernel write to a file other than the one that they are made on. */
static const struct {
    UInt request;
    Int fd_offset; /* in the structure that the argument points to */
    const HChar *name;
} FILE_REQUESTS[] = {
    {0x4c00, IN_THE_ARGUMENT, "a loop device"},
    {0x4c06, IN_THE_ARGUMENT, "a loop device"},
    {0x4c0a, 0, "a loop device"},
    {0xc028660f, 4, "EXT4_IOC_MOVE_EXT"},
    {0x40285881, 0, "XFS_IOC_EXCHANGE_RANGE"},
    {0x40585883, 0, "XFS_IOC_COMMIT_RANGE"},
    {0xc020f509, 0, "F2FS_IOC_MOVE_RANGE"},
};

/* Requests that let the kernel or a device write to a range of memory later. */
static const struct {
    UInt request;
    UInt address_word, length_word; /* in the structure that the argument points to */
    const HChar *name;
} MEMORY_REQUESTS[] = {
    {0xc020aa00, 0, 1, "userfaultfd"},
    {0x3b71, 1, 3, "a device, through VFIO"},
    {0x4020ae46, 3, 2, "a KVM guest"},
};

/* Requests on a pool that neither change its bytes nor promise that they are durable. Those that
 * only fetch something, and those of terminals, are told by their numbers. */
static const UInt HARMLESS_REQUESTS[] = {
    0x1,        /* FIBMAP */
    0x2,        /* FIGETBSZ */
    0xc020660b, /* FS_IOC_FIEMAP */
    0xc0c0583b, /* FS_IOC_GETFSMAP */
    0x40086602, /* FS_IOC_SETFLAGS */
    0x401c5820, /* FS_IOC_FSSETXATTR */
    0xc0189436, /* FIDEDUPERANGE */
    0xc0045877, /* FIFREEZE, which syncs.c records */
    0xc0045878, /* FITHAW */
    0x9408,     /* BTRFS_IOC_SYNC, which syncs.c records */
};

#define COUNT(array) (sizeof(array) / sizeof *(array))

Bool is_pool_memory(Addr start, SizeT bytes)
{
    const struct mapping *m;
    Addr stop = start + min_of(bytes, ~start);
    FOR_EACH_MAPPED_PART (m, at, part_end, start, stop) {
        if (m->shared && !m->has_read_only_fd)
            return True;
    }
    return False;
}

Bool is_pool_memory_in_vector(Addr vector, UWord count)
{
    const struct vki_iovec *parts = (const struct vki_iovec *)vector;
    if (count > VECTOR_PARTS_MAX || !is_readable(vector, count * sizeof *parts))
        return False;
    for (UWord i = 0; i < count; i++)
        if (is_pool_memory((Addr)parts[i].iov_base, parts[i].iov_len))
            return True;
    return False;
}

/* The call fails too, so that the pool is not left attached to anything. */
static void refuse_writer(const HChar *name)
{
    refuse("the workload hands the pool to %s, whose writes cannot be recorded. Have it write "
           "the pool itself, or do that in --setup",
           name);
    call_control_fail(VKI_EPERM);
}

static Bool is_writable_pool_fd(Int fd)
{
    return is_pool_fd(fd) &&
           (raw_syscall(__NR_fcntl, fd, VKI_F_GETFL, 0, 0) & VKI_O_ACCMODE) != VKI_O_RDONLY;
}

static void before_ioctl(UInt request, UWord argument)
{
    for (UInt i = 0; i < COUNT(FILE_REQUESTS); i++) {
        if (request != FILE_REQUESTS[i].request)
            continue;
        Int fd = (Int)argument;
        if (FILE_REQUESTS[i].fd_offset != IN_THE_ARGUMENT) {
            Addr place = argument + FILE_REQUESTS[i].fd_offset;
            fd = is_readable(place, sizeof fd) ? *(const Int *)place : -1;
        }
        if (is_writable_pool_fd(fd))
            refuse_writer(FILE_REQUESTS[i].name);
    }
    const UWord *words = (const UWord *)argument;
    for (UInt i = 0; i < COUNT(MEMORY_REQUESTS); i++)
        if (request == MEMORY_REQUESTS[i].request && is_readable(argument, 4 * sizeof *words) &&
            is_pool_memory(words[MEMORY_REQUESTS[i].address_word],
                           words[MEMORY_REQUESTS[i].length_word]))
            refuse_writer(MEMORY_REQUESTS[i].name);
}

static void before_clone(UWord flags)
{
    UInt limit = VG_N_THREADS - SPARE_THREAD_SLOTS;
    if (!(flags & VKI_CLONE_VM) || (flags & VKI_CLONE_VFORK) || live_threads < limit)
        return;
    refuse("a process of the workload has more than %u threads at once, which is the limit. "
           "Give it fewer",
           limit);
    call_control_fail(VKI_EAGAIN);
}

static void before_mremap(const UWord *args)
{
    if ((args[1] == 0 || (args[3] & MREMAP_DONTUNMAP_FLAG)) && mapping_within(args[0], args[0] + 1))
        refuse("the workload maps the pool a second time with mremap, which Valgrind cannot do. "
               "Use mmap for the second mapping");
}

void unsupported_before_syscall(UInt number, const UWord *args)
{
    if (number == __NR_ioctl)
        before_ioctl((UInt)args[1], args[2]);
    else if (number == __NR_clone)
        before_clone(args[0]);
    else if (number == __NR_mremap)
        before_mremap(args);
    else if (number == __NR_remap_file_pages && mapping_within(args[0], args[0] + args[1]))
        refuse("the workload rearranges the pool's mapping with remap_file_pages, which Valgrind "
               "cannot do. Use mmap with MAP_FIXED");
    else if (number == __NR_acct && pool_of_path(VKI_AT_FDCWD, (const HChar *)args[0]) >= 0)
        refuse_writer("process accounting");
}

static Bool is_harmless(UInt request)
{
    enum { SHUTDOWN_REQUEST_NUMBER = 125 };
    Bool only_fetches =
        _VKI_IOC_DIR(request) == _VKI_IOC_READ && (request & 0xff) != SHUTDOWN_REQUEST_NUMBER;
    if (only_fetches || (request >> 8 & 0xff) == 'T')
        return True;
    for (UInt i = 0; i < COUNT(HARMLESS_REQUESTS); i++)
        if (request == HARMLESS_REQUESTS[i])
            return True;
    return False;
}

/* Each file system has requests of its own, so any that succeeds and is not known is refused. */
static void after_ioctl(Int fd, UInt request)
{
    if (is_harmless(request) || !is_pool_fd(fd))
        return;
    if (request == CLONE_REQUEST || request == CLONE_RANGE_REQUEST)
        refuse("the workload clones another file into the pool with FICLONE or FICLONERANGE, for "
               "which there is no crash rule. Copy the bytes, as cp --reflink=never does");
    else
        refuse("the workload makes ioctl 0x%x on the pool, which may change it in a way that "
               "cannot be recorded. Use write and fallocate, or do that in --setup",
               request);
}

static Bool changes_pool(const struct vki_iocb *request)
{
    if (request->aio_lio_opcode == VKI_IOCB_CMD_PREAD)
        return is_pool_memory(request->aio_buf, request->aio_nbytes);
    if (request->aio_lio_opcode == VKI_IOCB_CMD_PREADV)
        return is_pool_memory_in_vector(request->aio_buf, request->aio_nbytes);
    return request->aio_lio_opcode != AIO_POLL_OPCODE && is_pool_fd((Int)request->aio_fildes);
}

/* The kernel finishes these at a moment that no system call shows. */
static void after_io_submit(const struct vki_iocb *const *requests, UWord accepted)
{
    for (UWord i = 0; i < accepted; i++)
        if (changes_pool(requests[i]))
            refuse("the workload writes or syncs the pool with asynchronous I/O (io_submit), "
                   "which cannot be put in order. Switch it to synchronous calls");
}

void unsupported_after_syscall(UInt number, const UWord *args, UWord result)
{
    if (number == __NR_ioctl)
        after_ioctl((Int)args[0], (UInt)args[1]);
    else if (number == __NR_io_submit)
        after_io_submit((const struct vki_iocb *const *)args[2], result);
}
