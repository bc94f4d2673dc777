// SPDX-License-Identifier: GPL-2.0-or-later
#include "writes.h"

#include "call_control.h"
#include "files.h"
#include "log.h"
#include "mappings.h"
#include "pools.h"
#include "reads.h"
#include "remote_writes.h"
#include "stacks.h"
#include "stores.h"
#include "syncs.h"

enum {
    O_DSYNC_FLAG = 010000, /* O_SYNC includes it */
    RWF_SYNC_FLAGS = 0x2 | 0x4,
    RWF_APPEND_FLAG = 0x10,
    RWF_NOAPPEND_FLAG = 0x20,
    FALLOC_ZEROES = 0x02 | 0x10 | 0x80,
    FALLOC_SHIFTS = 0x08 | 0x20,
    SAFE_READERS_MAX = 4,
};

/* What a call has put in a pool. */
struct written {
    UInt pool;
    Int fd; /* or -1 */
    ULong start, bytes;
    /* Where the call took the bytes from. With no parts they are read back, or else zeros. */
    const struct vki_iovec *parts;
    Bool are_zeros;
};

static const HChar *path_to(UInt pool, Int fd)
{
    static HChar link[32];
    if (!follows_files())
        return session->pool_paths[pool];
    for (UInt i = 0; i < session->pool_count && fd < 0; i++)
        if (session->pool_places[i].file == (Int)pool)
            return session->pool_paths[i];
    VG_(snprintf)(link, sizeof link, "/proc/self/fd/%d", fd);
    return link;
}

/* Kept open, since closing it would drop the program's POSIX locks on the pool. */
static Int pool_reader(UInt pool, Int writer)
{
    static struct reader {
        Bool is_open;
        Int fd;
        UInt pool, generation;
    } readers[CL_POOLS_MAX];
    UInt place = pool % (follows_files() ? SAFE_READERS_MAX : CL_POOLS_MAX);
    struct reader *reader = &readers[place];
    UInt generation = session->pools[pool].generation;
    if (reader->is_open && reader->pool == pool && reader->generation == generation)
        return place < SAFE_READERS_MAX || pool_of_fd(reader->fd) == (Int)pool ? reader->fd : -1;
    if (reader->is_open)
        VG_(close)(reader->fd);
    Int fd = VG_(fd_open)(path_to(pool, writer), VKI_O_RDONLY, 0);
    /* Valgrind sets only a few descriptors aside, and dies if they run out. */
    if (fd >= 0 && place < SAFE_READERS_MAX)
        fd = VG_(safe_fd)(fd);
    else if (fd >= 0)
        raw_syscall(__NR_fcntl, fd, VKI_F_SETFD, VKI_FD_CLOEXEC, 0);
    if (fd >= 0 && tracking) /* the kernel counts this open too */
        reads_count_open(pool);
    *reader = (struct reader){fd >= 0, fd, pool, generation};
    return fd;
}

/* Fills `buffer` with so many of the bytes, after the first `done`. */
static Bool fetch(const struct written *written, ULong done, UChar *buffer, ULong bytes)
{
    if (written->are_zeros) {
        VG_(memset)(buffer, 0, bytes);
        return True;
    }
    if (!written->parts)
        return raw_syscall(__NR_pread64, pool_reader(written->pool, written->fd), (UWord)buffer,
                           bytes, written->start + done) == (Long)bytes;
    for (const struct vki_iovec *part = written->parts; bytes > 0; part++) {
        ULong skipped = min_of(done, part->iov_len);
        ULong taken = min_of(bytes, part->iov_len - skipped);
        VG_(memcpy)(buffer, (const UChar *)part->iov_base + skipped, taken);
        done -= skipped;
        buffer += taken;
        bytes -= taken;
    }
    return True;
}

/* Under CL_MODE_FILES the bytes come before the size that shows them, and otherwise after it. */
static void log_written(struct written written, Bool durable)
{
    static UChar buffer[CL_PAYLOAD_MAX_BYTES];
    UInt flags = CL_STORE_KERNEL;
    UInt stack = stack_here();
    log_lock();
    pools_refresh();
    ULong size = session->pools[written.pool].bytes;
    if (!follows_files() || written.fd < 0)
        written.bytes = min_of(written.bytes, size - min_of(written.start, size));
    ULong start = pool_start(written.pool) + written.start;
    for (ULong done = 0; done < written.bytes; done += sizeof buffer, flags |= CL_STORE_JOINED) {
        ULong bytes = min_of(written.bytes - done, sizeof buffer);
        if (!fetch(&written, done, buffer, bytes)) {
            refuse("cannot read back what the workload wrote to the pool. Make the pool readable, "
                   "and have the workload close only its own descriptors");
            break;
        }
        log_event(CL_STORE, flags, stack, start + done, buffer, bytes);
    }
    if (follows_files())
        files_refresh(written.fd);
    self.has_exposed_store = True;
    if (durable && written.bytes > 0)
        syncs_log_durable_write(start, written.bytes);
    log_unlock();
}

void writes_log_range(UInt pool, ULong start, ULong bytes)
{
    log_written((struct written){.pool = pool, .fd = -1, .start = start, .bytes = bytes}, False);
}

static void log_zeros(UInt pool, ULong start, ULong bytes)
{
    log_written((struct written){pool, -1, start, bytes, .are_zeros = True}, False);
}

/* `offset` is -1 for a write at the descriptor's position. */
static void after_write(Int pool, Int fd, Long offset, ULong bytes, UWord call_flags,
                        const struct vki_iovec *parts)
{
    struct vg_stat status;
    if (pool < 0 || bytes == 0)
        return;
    Long open_flags = raw_syscall(__NR_fcntl, fd, VKI_F_GETFL, 0, 0);
    Bool appends = (call_flags & RWF_APPEND_FLAG) ||
                   ((open_flags & VKI_O_APPEND) && !(call_flags & RWF_NOAPPEND_FLAG));
    if (offset == -1)
        offset = VG_(lseek)(fd, 0, VKI_SEEK_CUR) - (Long)bytes;
    else if (appends && VG_(fstat)(fd, &status) == 0)
        offset = status.size - (Long)bytes;
    log_written((struct written){pool, fd, offset, bytes, parts, False},
                (open_flags & O_DSYNC_FLAG) || (call_flags & RWF_SYNC_FLAGS));
}

/* splice and copy_file_range have advanced the offset that their fourth argument points to. */
static void after_copy(const UWord *args, ULong bytes)
{
    Long offset = args[3] ? *(const Long *)args[3] - (Long)bytes : -1;
    after_write(pool_of_fd((Int)args[2]), (Int)args[2], offset, bytes, 0, NULL);
}

static void after_fallocate(const UWord *args)
{
    Int pool = pool_of_fd((Int)args[0]);
    if (pool < 0)
        return;
    if (args[1] & FALLOC_SHIFTS)
        refuse("the workload shifted the pool's contents with fallocate, for which there is no "
               "crash rule. Do that in --setup");
    /* Only bytes that the file already had can change. */
    ULong bytes = session->pools[pool].bytes;
    if ((args[1] & FALLOC_ZEROES) && args[2] < bytes)
        log_zeros(pool, args[2], min_of(args[3], bytes - args[2]));
    if (follows_files())
        files_refresh((Int)args[0]);
    else
        pools_refresh();
}

static void after_removal_of_pages(Addr start, SizeT bytes)
{
    const struct mapping *m;
    Addr stop = start + VG_PGROUNDUP(bytes);
    FOR_EACH_MAPPED_PART (m, at, part_end, start, stop) {
        if (m->shared)
            log_zeros(m->pool, offset_in(m, at) - pool_start(m->pool), part_end - at);
    }
}

static Bool writes_at_position(UInt number)
{
    return number == __NR_write || number == __NR_writev;
}

static Bool writes_at_offset(UInt number)
{
    return number == __NR_pwrite64 || number == __NR_pwritev || number == __NR_pwritev2;
}

Int written_fd(UInt number, const UWord *args)
{
    if (number == __NR_splice || number == __NR_copy_file_range)
        return (Int)args[2];
    Bool writes = writes_at_position(number) || writes_at_offset(number) ||
                  number == __NR_sendfile || number == __NR_ftruncate || number == __NR_fallocate;
    return writes ? (Int)args[0] : -1;
}

/* Moving a new reader out of the program's way closes a descriptor, which drops locks too. */
static void open_reader_before_lock(UInt number, const UWord *args)
{
    Bool locks = number == __NR_fcntl && (args[1] == VKI_F_SETLK || args[1] == VKI_F_SETLKW);
    Int pool = locks ? pool_of_fd((Int)args[0]) : -1;
    if (pool >= 0 && !follows_files()) /* there, a plain write needs no reader */
        pool_reader(pool, -1);
}

/* Nothing else touches a pool from the start of a write until the write is logged. Otherwise the
 * position, the size and the bytes that are read back could be another thread's or process's. */
void writes_before_syscall(UInt number, const UWord *args)
{
    open_reader_before_lock(number, args);
    if (!writes_at_position(number) && !writes_at_offset(number))
        return;
    self.written_pool = pool_of_fd((Int)args[0]);
    if (self.written_pool >= 0) {
        log_lock();
        call_control_exclude_threads();
    }
}

static void after_plain_write(UInt number, const UWord *args, ULong bytes)
{
    Long offset = writes_at_offset(number) ? (Long)args[3] : -1;
    if (self.written_pool < 0) {
        remote_writes_after_write((Int)args[0], offset, bytes);
        return;
    }
    const struct vki_iovec whole = {(void *)args[1], bytes};
    const struct vki_iovec *parts =
        number == __NR_write || number == __NR_pwrite64 ? &whole : (const void *)args[1];
    /* A folder has too many files to keep a reader of each. */
    after_write(self.written_pool, (Int)args[0], offset, bytes,
                number == __NR_pwritev2 ? args[5] : 0, follows_files() ? parts : NULL);
    self.written_pool = -1;
    log_unlock();
    if (live_threads > 1 && !is_scheduled())
        call_control_yield();
}

void writes_after_syscall(UInt number, const UWord *args, SysRes result)
{
    if (writes_at_position(number) || writes_at_offset(number))
        after_plain_write(number, args, sr_isError(result) ? 0 : sr_Res(result));
    if (sr_isError(result))
        return;
    if (number == __NR_sendfile)
        after_write(pool_of_fd((Int)args[0]), (Int)args[0], -1, sr_Res(result), 0, NULL);
    else if (number == __NR_splice || number == __NR_copy_file_range)
        after_copy(args, sr_Res(result));
    else if (number == __NR_fallocate)
        after_fallocate(args);
    else if (number == __NR_madvise && args[2] == MADV_REMOVE_ADVICE)
        after_removal_of_pages(args[0], args[1]);
    /* Valgrind does not know that this operation stores to its second word. */
    else if (number == __NR_futex && (args[1] & FUTEX_OPERATION_MASK) == VKI_FUTEX_WAKE_OP &&
             mapping_within(args[4], args[4] + sizeof(UInt)))
        store_by_kernel(args[4], sizeof(UInt));
}
