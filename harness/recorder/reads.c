// SPDX-License-Identifier: GPL-2.0-or-later
/* Reporting too much costs time; missing a read would be a false proof. So a read is noted before
 * it happens and a write after it, and whatever is not understood counts as reading everything.
 */
#include "reads.h"

#include "code_path.h"
#include "escapes.h"
#include "holes.h"
#include "mappings.h"
#include "name_reads.h"
#include "pools.h"
#include "thread_slots.h"
#include "used_addresses.h"
#include "written_pages.h"

#include "pub_tool_hashtable.h"

enum { NR_IO_URING_SETUP = 425, NR_OPENAT2 = 437, NR_PIDFD_GETFD = 438 };

struct private_page {
    struct private_page *next; /* the first two fields are VgHashTable's */
    UWord page;
    UChar written[CL_WORDS_PER_PAGE];
};

static void read_everything(void)
{
    tracking->unfollowed = 1;
}

static void touch(ULong word, UInt write, UChar mask, UChar *bits)
{
    UInt at = __atomic_fetch_add(&tracking->touch_count, 1, __ATOMIC_RELAXED);
    if (at < CL_TOUCHES_MAX)
        tracking->touches[at] = word << CL_TOUCH_WORD_SHIFT | write | mask;
    else
        read_everything();
    __atomic_fetch_or(bits, mask, __ATOMIC_RELEASE);
}

static UChar *private_writes(struct mapping *m, ULong page, Bool create)
{
    struct private_page *found = m->private_writes ? VG_(HT_lookup)(m->private_writes, page) : NULL;
    if (!found && create) {
        if (!m->private_writes)
            m->private_writes = VG_(HT_construct)("crashline.private");
        found = VG_(calloc)("crashline.private_page", 1, sizeof *found);
        found->page = page;
        VG_(HT_add_node)(m->private_writes, found);
    }
    return found ? found->written : NULL;
}

void reads_forget_private_writes(struct mapping *m)
{
    if (m->private_writes)
        VG_(HT_destruct)(m->private_writes, VG_(free));
    m->private_writes = NULL;
}

/* [offset, end) lies within one page. A private mapping may hold a copy from before the file was
 * overwritten, so only its own writes hide bytes from it, and they hide nothing from others. */
static void access_page(struct cl_slot *slot, ULong offset, ULong end, Bool write,
                        struct mapping *private)
{
    UChar *written =
        private ? private_writes(private, offset / CL_PAGE_BYTES, write) : slot->written;
    for (ULong word = offset / 8; word * 8 < end; word++) {
        UInt i = word % CL_WORDS_PER_PAGE;
        UInt mask = slot->watched[i] & ~slot->read[i] & ~(written ? written[i] : 0);
        if (word * 8 < offset)
            mask &= 0xffU << offset % 8;
        if (word * 8 + 8 > end)
            mask &= 0xffU >> (8 - end % 8);
        if (!mask)
            continue;
        if (!write)
            touch(word, 0, mask, &slot->read[i]);
        else if (private)
            written[i] |= mask;
        else
            touch(word, CL_TOUCH_WRITE, mask, &slot->written[i]);
    }
}

/* `offset` is within the pool's file. */
static void access_file(UInt pool, ULong offset, ULong bytes, Bool write, struct mapping *private)
{
    const UInt *table = (const UInt *)(tracking + 1) + session->pools[pool].table_start;
    ULong start = session->pools[pool].image_start;
    ULong limit = session->pools[pool].table_pages * CL_PAGE_BYTES;
    ULong end = min_of(offset + min_of(bytes, limit), limit);
    while (offset < end) {
        ULong page = offset / CL_PAGE_BYTES;
        ULong page_end = min_of(end, (page + 1) * CL_PAGE_BYTES);
        if (table[page] == CL_SLOT_NONE)
            read_everything();
        else if (table[page])
            access_page(&tracking->slots[table[page] - 1], start + offset, start + page_end, write,
                        private);
        offset = page_end;
    }
}

static void access_memory(Addr start, SizeT bytes, Bool write)
{
    struct mapping *m;
    Addr stop = start + min_of(bytes, ~start);
    FOR_EACH_MAPPED_PART (m, at, part_end, start, stop) {
        access_file(m->pool, offset_in(m, at) - pool_start(m->pool), part_end - at, write,
                    m->shared ? NULL : m);
    }
}

/* See CL_REQUEST_READ_MODE. */
static Bool loads_ignored, stores_counted;

void reads_set_mode(const HChar *name)
{
    loads_ignored = VG_(strcmp)(name, "blind") == 0;
    stores_counted = VG_(strcmp)(name, "counted") == 0;
}

void reads_load(Addr address, UWord bytes)
{
    if (address + bytes > block_counts_start && block_counts_bytes > 0)
        holes_before_load(address, bytes);
    if (!loads_ignored)
        access_memory(address, bytes, False);
}

void reads_store(Addr address, UWord bytes)
{
    written_pages_note(address, bytes);
    access_memory(address, bytes, !stores_counted);
}

static SizeT vector_bytes(Addr vector, UWord count)
{
    const struct vki_iovec *parts = (const struct vki_iovec *)vector;
    SizeT bytes = 0;
    if (count <= 1024 && VG_(am_is_valid_for_client)(vector, count * sizeof *parts, VKI_PROT_READ))
        for (UWord i = 0; i < count; i++)
            bytes += min_of(parts[i].iov_len, 1ULL << 48);
    return bytes;
}

/* `offset` is -1 for a read at the descriptor's position. */
static void before_read(UWord fd, Long offset, SizeT bytes)
{
    Int pool = pool_of_fd((Int)fd);
    if (pool < 0)
        return;
    if (offset == -1) {
        offset = self.read_position = VG_(lseek)((Int)fd, 0, VKI_SEEK_CUR);
        self.read_bytes = bytes;
    }
    Bool first = tracking->touch_count == 0;
    access_file(pool, offset, bytes, False, NULL);
    if (first)
        tracking->first_call_touches = tracking->touch_count;
}

static void read_everything_if_pool(UWord fd)
{
    if (is_pool_fd((Int)fd))
        read_everything();
}

static Bool passes_descriptors(Addr message)
{
    return VG_(am_is_valid_for_client)(message, sizeof(struct vki_msghdr), VKI_PROT_READ) &&
           ((const struct vki_msghdr *)message)->msg_controllen > 0;
}

static void before_madvise(Addr start, Addr stop)
{
    /* Some advice drops a private copy, and the file shows through again. */
    struct mapping *m;
    FOR_EACH_MAPPED_PART (m, at, part_end, start, stop) {
        reads_forget_private_writes(m);
    }
}

void reads_before_syscall(UInt number, const UWord *args)
{
    self.read_bytes = 0;
    thread_slots_before_syscall(number, args);
    holes_before_syscall(number, args);
    written_pages_before_syscall(number);
    name_reads_before_syscall(number, args);
    switch (number) {
    case __NR_read:
    case __NR_pread64:
        before_read(args[0], number == __NR_read ? -1 : (Long)args[3], args[2]);
        break;
    case __NR_readv:
    case __NR_preadv:
    case __NR_preadv2:
        before_read(args[0], number == __NR_readv ? -1 : (Long)args[3],
                    vector_bytes(args[1], args[2]));
        break;
    case __NR_sendfile:
        read_everything_if_pool(args[1]);
        break;
    case __NR_splice:
    case __NR_copy_file_range:
        read_everything_if_pool(args[0]);
        break;
    case __NR_ioctl: /* FICLONE names its source in the argument, FICLONERANGE in a structure */
        if ((args[1] & 0xff00) == 0x9400)
            read_everything();
        break;
    case __NR_fallocate: /* some modes move bytes to offsets that are not watched */
        if (args[1] & (0x08 | 0x20))
            read_everything_if_pool(args[0]);
        break;
    case __NR_mmap:
        if ((args[2] & VKI_PROT_EXEC) && !(args[3] & VKI_MAP_ANONYMOUS))
            read_everything_if_pool(args[4]);
        break;
    case __NR_mprotect:
    case __NR_pkey_mprotect:
        if ((args[2] & VKI_PROT_EXEC) && mapping_within(args[0], args[0] + args[1]))
            read_everything();
        break;
    case __NR_execve:
    case __NR_execveat:
        used_addresses_process_ends();
        code_path_end();
        break;
    case __NR_madvise:
        before_madvise(args[0], args[0] + args[1]);
        break;
    case __NR_futex: /* not every operation's read is known to Valgrind */
        reads_load(args[0], 4);
        break;
    case __NR_sendmsg:
        if (passes_descriptors(args[1]))
            read_everything();
        break;
    case __NR_sendmmsg:
    case __NR_vmsplice:
    case __NR_remap_file_pages:
    case __NR_process_vm_readv:
    case __NR_ptrace:
    case __NR_io_submit:
    case NR_IO_URING_SETUP:
    case NR_PIDFD_GETFD:
        read_everything();
        break;
    default:
        break;
    }
}

void reads_count_open(UInt pool)
{
    /* A file that this run has made is in no image. */
    if (!follows_files() || session->pools[pool].table_pages > 0)
        __atomic_fetch_add(&tracking->opens, 1, __ATOMIC_RELAXED);
}

static void after_open(Int fd)
{
    name_reads_note_opened(fd);
    Int pool = pool_of_fd(fd);
    if (pool >= 0) {
        reads_count_open(pool);
        return;
    }
    /* /proc/PID/mem shows a mapping without a load. */
    HChar link[32];
    HChar path[64];
    VG_(snprintf)(link, sizeof link, "/proc/self/fd/%d", fd);
    SSizeT bytes = VG_(readlink)(link, path, sizeof path);
    if (bytes > 10 && VG_(memcmp)(path, "/proc/", 6) == 0 &&
        VG_(memcmp)(path + bytes - 4, "/mem", 4) == 0)
        read_everything();
}

void reads_after_syscall(UInt number, const UWord *args, SysRes result)
{
    thread_slots_after_syscall();
    escapes_after_syscall(number, args, result);
    if (number == __NR_execve || number == __NR_execveat)
        code_path_begin();
    if (sr_isError(result))
        return;
    holes_after_syscall(number, args);
    Long value = (Long)sr_Res(result);
    /* Someone who shares the descriptor moved it, so the read was not where we noted it. */
    if (self.read_bytes && VG_(lseek)((Int)args[0], 0, VKI_SEEK_CUR) != self.read_position + value)
        read_everything();
    if (number == __NR_open || number == __NR_openat || number == NR_OPENAT2 ||
        number == __NR_creat)
        after_open((Int)value);
    Int pool = number == __NR_pwrite64 ? pool_of_fd((Int)args[0]) : -1;
    if (pool >= 0 && !(raw_syscall(__NR_fcntl, args[0], VKI_F_GETFL, 0, 0) & VKI_O_APPEND))
        access_file(pool, args[3], value, True, NULL);
}
