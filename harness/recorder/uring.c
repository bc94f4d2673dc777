// SPDX-License-Identifier: GPL-2.0-or-later
#include "uring.h"

#include <linux/io_uring.h>

#include "files.h"
#include "names.h"
#include "pools.h"
#include "side_files.h"
#include "unsupported.h"

/* These are newer than some of the kernel headers that the tool is built with. */
enum {
    SETUP_SQE128 = 1 << 10,
    SETUP_NO_MMAP = 1 << 14,
    SETUP_NO_SQARRAY = 1 << 16,
    SETUP_KNOWN_FLAGS = (1 << 19) - 1,
    ENTER_REGISTERED_RING = 1 << 4,
    REGISTER_BUFFER_RING = 22,
    REGISTER_RESIZE_RINGS = 33,
    REGISTER_OPCODE_MASK = 0xffff,
    OP_URING_CMD = 46,
    OP_FTRUNCATE = 55,
    OP_READV_FIXED = 60,
    OP_WRITEV_FIXED = 61,
    OP_LAST_KNOWN = 63,
    USER_ADDRESS_WORD = 4, /* in the offsets of either queue */
    POLLING_FLAGS = IORING_SETUP_SQPOLL | IORING_SETUP_SQ_AFF,
};

struct ring {
    struct ring *next;
    ULong inode;
    struct io_uring_params params;
    Addr queue, requests; /* where the program has the submission queue and its entries */
};

/* A ring in which the program offers buffers for the kernel to choose from. */
struct buffer_ring {
    struct buffer_ring *next;
    const struct offered_buffer {
        ULong address;
        UInt bytes;
        UShort id;
        UShort tail; /* of the ring, in its first entry */
    } *entries;
    UInt count;
    UShort checked; /* the tail at the last look */
};

static const ULong BUFFER_RING_MMAP_OFFSET = 0x80000000;

static struct buffer_ring *buffer_rings;
static struct ring *rings; /* the newest first */
/* Which fixed file is which is not followed, only whether a pool has ever been one. */
static Bool pool_is_fixed_file;
static UInt withheld_flags; /* during io_uring_setup, which holds Valgrind's lock */

static struct ring *ring_of(Int fd)
{
    struct vg_stat status;
    struct ring *ring = rings && VG_(fstat)(fd, &status) == 0 ? rings : NULL;
    while (ring && ring->inode != status.ino)
        ring = ring->next;
    return ring;
}

static void note_fixed_files(Addr fds, UInt count)
{
    if (!is_readable(fds, count * sizeof(Int)))
        return;
    for (UInt i = 0; i < count; i++)
        pool_is_fixed_file = pool_is_fixed_file || is_pool_fd(((const Int *)fds)[i]);
}

static const HChar *last_name(const HChar *path)
{
    const HChar *slash = VG_(strrchr)(path, '/');
    return slash ? slash + 1 : path;
}

/* A pool that does not exist yet can be told only by its name. */
static Bool names_absent_pool(Int folder_fd, Addr path)
{
    if (names_is_followed(folder_fd, path))
        return pool_of_path(folder_fd, (const HChar *)path) < 0;
    for (UInt pool = 0; pool < session->pool_count && is_readable(path, 1); pool++)
        if ((follows_files() ? session->pool_places[pool].file < 0
                             : !session->pools[pool].exists) &&
            VG_STREQ(last_name((const HChar *)path), last_name(session->pool_paths[pool])))
            return True;
    return False;
}

static Bool names_pool(Int folder_fd, Addr path)
{
    return pool_of_path(folder_fd, (const HChar *)path) >= 0 || names_absent_pool(folder_fd, path);
}

static Bool open_changes_pool(const struct io_uring_sqe *request, ULong flags)
{
    if (!names_pool(request->fd, request->addr))
        return False;
    pool_is_fixed_file = pool_is_fixed_file || request->file_index != 0;
    return (flags & VKI_O_TRUNC) ||
           ((flags & VKI_O_CREAT) && names_absent_pool(request->fd, request->addr));
}

static Bool is_on_pool(const struct io_uring_sqe *request)
{
    if (request->flags & IOSQE_FIXED_FILE)
        return pool_is_fixed_file;
    return follows_files() ? file_of_fd(request->fd) >= 0 : is_pool_fd(request->fd);
}

static Bool receives_into_pool(Addr address)
{
    const struct vki_msghdr *message = (const struct vki_msghdr *)address;
    return is_readable(address, sizeof *message) &&
           is_pool_memory_in_vector((Addr)message->msg_iov, message->msg_iovlen);
}

static Bool changes_pool(const struct io_uring_sqe *request)
{
    switch (request->opcode) {
    case IORING_OP_WRITE:
    case IORING_OP_WRITEV:
    case IORING_OP_WRITE_FIXED:
    case OP_WRITEV_FIXED:
    case IORING_OP_SPLICE:
    case IORING_OP_FSYNC:
    case IORING_OP_FALLOCATE:
    case OP_FTRUNCATE:
        return is_on_pool(request);
    case IORING_OP_READ:
    case IORING_OP_READ_FIXED:
    case IORING_OP_RECV:
    case OP_URING_CMD:
        return is_pool_memory(request->addr, request->len);
    case IORING_OP_READV:
    case OP_READV_FIXED:
        return is_pool_memory_in_vector(request->addr, request->len);
    case IORING_OP_RECVMSG:
        return receives_into_pool(request->addr);
    case IORING_OP_PROVIDE_BUFFERS: /* `fd` is the number of buffers */
        return is_pool_memory(request->addr, (SizeT)request->len * (UInt)request->fd);
    case IORING_OP_STATX:
        return is_pool_memory(request->addr2, sizeof(struct vki_statx));
    case IORING_OP_MADVISE:
        return request->fadvise_advice == MADV_REMOVE_ADVICE && is_pool_memory(request->addr, 1);
    case IORING_OP_OPENAT:
        return open_changes_pool(request, request->open_flags);
    case IORING_OP_OPENAT2:
        return is_readable(request->addr2, sizeof(ULong)) &&
               open_changes_pool(request, *(const ULong *)request->addr2);
    case IORING_OP_UNLINKAT:
        return names_pool(request->fd, request->addr);
    case IORING_OP_RENAMEAT: /* `len` is the second folder */
        return names_pool(request->fd, request->addr) ||
               names_pool((Int)request->len, request->addr2);
    case IORING_OP_LINKAT:
        return names_absent_pool((Int)request->len, request->addr2);
    case IORING_OP_SYMLINKAT:
        return names_absent_pool(request->fd, request->addr2);
    case IORING_OP_MKDIRAT:
        return names_is_followed(request->fd, request->addr);
    case IORING_OP_FILES_UPDATE:
        note_fixed_files(request->addr, request->len);
        return False;
    default:
        return request->opcode > OP_LAST_KNOWN &&
               (is_on_pool(request) || is_pool_memory(request->addr, 1));
    }
}

static UInt *queue_field(const struct ring *ring, UInt offset)
{
    return (UInt *)(ring->queue + offset);
}

static SizeT request_bytes(const struct ring *ring)
{
    return sizeof(struct io_uring_sqe) * (ring->params.flags & SETUP_SQE128 ? 2 : 1);
}

static Bool can_be_read(const struct ring *ring)
{
    const struct io_uring_params *params = &ring->params;
    Bool has_array = !(params->flags & SETUP_NO_SQARRAY);
    SizeT queue_bytes =
        has_array ? params->sq_off.array + params->sq_entries * sizeof(UInt) : params->cq_off.cqes;
    return !(params->flags & ~SETUP_KNOWN_FLAGS) && is_readable(ring->queue, queue_bytes) &&
           is_readable(ring->requests, params->sq_entries * request_bytes(ring));
}

/* Returns how many requests are waiting. */
static UInt check_requests(const struct ring *ring)
{
    const struct io_uring_params *params = &ring->params;
    UInt head = *queue_field(ring, params->sq_off.head);
    UInt waiting = min_of(*queue_field(ring, params->sq_off.tail) - head, params->sq_entries);
    for (UInt i = 0; i < waiting; i++) {
        UInt slot = (head + i) % params->sq_entries;
        if (!(params->flags & SETUP_NO_SQARRAY))
            slot = queue_field(ring, params->sq_off.array)[slot] % params->sq_entries;
        const struct io_uring_sqe *request =
            (const struct io_uring_sqe *)(ring->requests + slot * request_bytes(ring));
        if (changes_pool(request))
            refuse("the workload writes or syncs the pool through io_uring (opcode %u), which "
                   "cannot be put in order. Switch it to synchronous calls",
                   request->opcode);
    }
    return waiting;
}

static void add_buffer_ring(Addr entries, UInt count)
{
    if (!entries || !count)
        return;
    struct buffer_ring *ring = VG_(malloc)("crashline.buffer_ring", sizeof *ring);
    *ring = (struct buffer_ring){buffer_rings, (const void *)entries, count, 0};
    buffer_rings = ring;
}

static void check_offered_buffers(struct buffer_ring *ring)
{
    if (!is_readable((Addr)ring->entries, ring->count * sizeof *ring->entries))
        return;
    for (; ring->checked != ring->entries[0].tail; ring->checked++) {
        const struct offered_buffer *buffer = &ring->entries[ring->checked % ring->count];
        if (is_pool_memory(buffer->address, buffer->bytes))
            refuse("the workload offers the pool's memory to io_uring as a buffer, whose writes "
                   "cannot be put in order. Switch it to synchronous calls");
    }
}

static void refuse_unreadable_ring(void)
{
    refuse("the workload submits to an io_uring whose requests cannot be read: it came from "
           "another program, was resized, or has flags that are newer than crashline. Switch the "
           "workload to synchronous calls");
}

static Bool is_uring_fd(Int fd)
{
    static HChar path[CL_PATH_BYTES];
    return path_of_fd(fd, path) && VG_STREQ(path, "anon_inode:[io_uring]");
}

static void before_enter(Int fd, UInt to_submit, UInt flags)
{
    for (struct buffer_ring *ring = buffer_rings; ring; ring = ring->next)
        check_offered_buffers(ring);
    /* A ring that is named by its registered number could be any of them. */
    Bool is_registered = (flags & ENTER_REGISTERED_RING) != 0;
    const struct ring *named = is_registered ? NULL : ring_of(fd);
    Bool submits = to_submit > 0 || (flags & IORING_ENTER_SQ_WAKEUP);
    if (submits && !is_registered && (named ? !can_be_read(named) : is_uring_fd(fd)))
        refuse_unreadable_ring();
    for (const struct ring *ring = rings; ring; ring = ring->next) {
        if (!is_registered && ring != named)
            continue;
        if (submits && (ring->params.flags & ~SETUP_KNOWN_FLAGS))
            refuse_unreadable_ring();
        UInt waiting = can_be_read(ring) ? check_requests(ring) : 0;
        /* A polling thread would have taken all of them, however many the call names. */
        if ((ring->params.flags & IORING_SETUP_SQPOLL) && waiting > to_submit)
            raw_syscall(__NR_io_uring_enter, fd, waiting - to_submit, 0,
                        flags & ENTER_REGISTERED_RING);
    }
}

static void before_register(UInt opcode, Addr argument, UInt count)
{
    const struct io_uring_rsrc_register *table = (const void *)argument;
    const struct io_uring_rsrc_update2 *update = (const void *)argument;
    if (opcode == IORING_REGISTER_FILES)
        note_fixed_files(argument, count);
    else if (opcode == IORING_REGISTER_FILES2 && is_readable(argument, sizeof *table))
        note_fixed_files(table->data, table->nr);
    else if (opcode == IORING_REGISTER_FILES_UPDATE &&
             is_readable(argument, sizeof(struct io_uring_rsrc_update)))
        note_fixed_files(update->data, count);
    else if (opcode == IORING_REGISTER_FILES_UPDATE2 && is_readable(argument, sizeof *update))
        note_fixed_files(update->data, update->nr);
    else if (opcode == REGISTER_BUFFER_RING && is_readable(argument, 2 * sizeof(ULong)))
        add_buffer_ring(((const ULong *)argument)[0], ((const UInt *)argument)[2]);
    else if (opcode == REGISTER_RESIZE_RINGS)
        refuse_unreadable_ring();
}

/* A polling thread in the kernel would take requests with no system call at which to read them.
 * So the ring is made without one, and the program is told that the thread is always asleep. */
static void before_setup(struct io_uring_params *params)
{
    withheld_flags = 0;
    if (VG_(am_is_valid_for_client)((Addr)params, sizeof *params, VKI_PROT_WRITE) &&
        (params->flags & IORING_SETUP_SQPOLL)) {
        withheld_flags = params->flags & POLLING_FLAGS;
        params->flags &= ~withheld_flags;
    }
}

static void set_queue(struct ring *ring, Addr queue)
{
    ring->queue = queue;
    Addr flags = (Addr)queue_field(ring, ring->params.sq_off.flags);
    if ((ring->params.flags & IORING_SETUP_SQPOLL) &&
        VG_(am_is_valid_for_client)(flags, sizeof(UInt), VKI_PROT_WRITE))
        __atomic_or_fetch((UInt *)flags, IORING_SQ_NEED_WAKEUP, __ATOMIC_RELAXED);
}

static void after_setup(struct io_uring_params *params, SysRes result)
{
    if (withheld_flags)
        params->flags |= withheld_flags;
    if (sr_isError(result))
        return;
    struct vg_stat status = {0};
    VG_(fstat)((Int)sr_Res(result), &status);
    struct ring *ring = VG_(malloc)("crashline.ring", sizeof *ring);
    *ring = (struct ring){.next = rings, .inode = status.ino, .params = *params};
    rings = ring;
    if (params->flags & SETUP_NO_MMAP) {
        set_queue(ring, ((const ULong *)&params->cq_off)[USER_ADDRESS_WORD]);
        ring->requests = ((const ULong *)&params->sq_off)[USER_ADDRESS_WORD];
    }
}

static void after_mmap(const UWord *args, Addr address)
{
    struct ring *ring = args[3] & VKI_MAP_ANONYMOUS ? NULL : ring_of((Int)args[4]);
    if (!ring || !is_uring_fd((Int)args[4]))
        return;
    if (args[5] == IORING_OFF_SQ_RING || (args[5] == IORING_OFF_CQ_RING && !ring->queue))
        set_queue(ring, address);
    else if (args[5] == IORING_OFF_SQES)
        ring->requests = address;
    else if (args[5] & BUFFER_RING_MMAP_OFFSET)
        add_buffer_ring(address, args[1] / sizeof(struct offered_buffer));
}

static void after_munmap(Addr start, SizeT bytes)
{
    for (struct ring **link = &rings; *link;) {
        struct ring *ring = *link;
        if (ring->requests - start < bytes) {
            *link = ring->next;
            VG_(free)(ring);
        } else {
            link = &ring->next;
        }
    }
}

void uring_before_syscall(UInt number, const UWord *args)
{
    if (number == __NR_io_uring_setup)
        before_setup((struct io_uring_params *)args[1]);
    else if (number == __NR_io_uring_enter)
        before_enter((Int)args[0], (UInt)args[1], (UInt)args[3]);
    else if (number == __NR_io_uring_register)
        before_register(args[1] & REGISTER_OPCODE_MASK, args[2], (UInt)args[3]);
}

void uring_after_syscall(UInt number, const UWord *args, SysRes result)
{
    if (number == __NR_io_uring_setup)
        after_setup((struct io_uring_params *)args[1], result);
    else if (number == __NR_mmap && !sr_isError(result))
        after_mmap(args, sr_Res(result));
    else if (number == __NR_munmap && !sr_isError(result))
        after_munmap(args[0], args[1]);
}
