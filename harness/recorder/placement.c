// SPDX-License-Identifier: GPL-2.0-or-later
/* MAP_SYNC is granted on an ordinary file. And Valgrind hands out addresses below 128 GiB only, so
 * a huge mapping, or one that asks for a high address, is placed by us. A pool that cannot have
 * the address that it asks for is refused, since the pointers in it would be wrong.
 */
#include "placement.h"

#include "pools.h"

enum {
    MAP_TYPE_MASK = 0xf,
    MAP_SHARED_VALIDATE_TYPE = 3,
    MAP_NOREPLACE_FLAG = 0x100000,
    MOVES_KEPT = 64,
};

static const Addr LOWEST_HINT = 0x10000;
static const Addr ADDRESS_END = 0x7ffffffff000;
static const Addr HIGH_START = 0x10000000000;
static const Addr HIGH_END = 0x500000000000;
static const SizeT HUGE_BYTES = 4ULL << 30;
static const SizeT HUGE_ALIGNMENT = 1ULL << 30;

/* Anonymous memory that did not get its address. A program may reserve its pool's place so. */
static struct {
    Addr wanted, start, end;
} moves[MOVES_KEPT];
static UInt move_count;

static UWord get_register(Int offset)
{
    UWord value;
    VG_(get_shadow_regs_area)(self_tid, (UChar *)&value, 0, offset, sizeof value);
    return value;
}

static void set_register(Int offset, UWord value)
{
    VG_(set_shadow_regs_area)(self_tid, 0, offset, sizeof value, (const UChar *)&value);
}

/* The first address at or after `start` where `bytes` are unused, or 0. */
static Addr first_gap(Addr start, SizeT bytes)
{
    for (Addr at = start; bytes < HIGH_END && start + bytes <= HIGH_END;) {
        const NSegment *segment = VG_(am_find_nsegment)(at);
        if (!segment)
            return 0;
        at = segment->end + 1;
        if (segment->kind != SkResvn)
            at = start = VG_ROUNDUP(at, HUGE_ALIGNMENT);
        else if (segment->end >= start + bytes - 1)
            return start;
    }
    return 0;
}

/* The first segment of those kinds in [start, start + bytes), or NULL. */
static const NSegment *segment_in_range(UInt kinds, Addr start, SizeT bytes)
{
    static Addr *starts;
    static Int room = 256;
    if (!starts)
        starts = VG_(malloc)("crashline.segments", room * sizeof *starts);
    Int count;
    while ((count = VG_(am_get_segment_starts)(kinds, starts, room)) < 0) {
        room = -2 * count;
        starts = VG_(realloc)("crashline.segments", starts, room * sizeof *starts);
    }
    for (Int i = 0; i < count && starts[i] < start + bytes; i++) {
        const NSegment *segment = VG_(am_find_nsegment)(starts[i]);
        /* A reservation that can shrink is room for the stack or the heap to grow. */
        if (segment->end >= start && (segment->kind != SkResvn || segment->smode != SmFixed))
            return segment;
    }
    return NULL;
}

static const NSegment *any_segment_in_range(Addr start, SizeT bytes)
{
    return segment_in_range(SkAnonC | SkAnonV | SkFileC | SkFileV | SkShmC | SkResvn, start, bytes);
}

static Bool kernel_could_give(Addr start, SizeT bytes)
{
    return start >= LOWEST_HINT && start < ADDRESS_END && bytes > 0 && bytes <= ADDRESS_END - start;
}

static Addr choose_address(Addr hint, SizeT bytes)
{
    if (kernel_could_give(hint, bytes) && !any_segment_in_range(hint, bytes))
        return hint;
    return bytes >= HUGE_BYTES ? first_gap(HIGH_START, bytes) : 0;
}

static void refuse_address(Addr start, const HChar *cause)
{
    refuse("the program maps the pool at 0x%lx, which Valgrind cannot give: %s. Use an address "
           "from 0x%lx up",
           start, cause, HIGH_START);
}

/* The kernel would not have given the address either if the pool is already mapped there. */
static void check_pool_address(Addr wanted, SizeT bytes, Bool replaces)
{
    const NSegment *found = replaces ? segment_in_range(SkAnonV | SkFileV, wanted, bytes)
                                     : any_segment_in_range(wanted, bytes);
    const NSegment *file = replaces ? segment_in_range(SkFileC, wanted, bytes) : NULL;
    if (found && (found->kind == SkAnonV || found->kind == SkFileV))
        refuse_address(wanted, "its own memory lies in that range");
    else if ((found && pool_of_file(found->dev, found->ino) < 0) ||
             (file && file->hasR && pool_of_file(file->dev, file->ino) < 0))
        refuse_address(wanted, "it has put the program's code, stack or data in that range");
    for (UInt i = 0; i < MOVES_KEPT; i++)
        if (wanted >= moves[i].start && wanted < moves[i].end)
            refuse_address(moves[i].wanted, "that range was in use when the program reserved it");
}

/* Whether the kernel will grant MAP_SYNC by itself. */
static Bool is_dax(Int fd)
{
    enum { EMPTY_PATH_FLAG = 0x1000, DAX_ATTRIBUTE = 0x200000 };
    struct vki_statx status = {0};
    Long result;
    register UWord mask __asm__("r10") = 0;
    register struct vki_statx *out __asm__("r8") = &status;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(__NR_statx), "D"(fd), "S"(""), "d"(EMPTY_PATH_FLAG), "r"(mask), "r"(out)
                     : "rcx", "r11", "memory");
    return result == 0 && (status.stx_attributes & DAX_ATTRIBUTE);
}

void placement_before_mmap(void)
{
    Addr address = self.mmap_address = get_register(GUEST(RDI));
    UWord flags = self.mmap_flags = get_register(GUEST(R10));
    Int fd = (Int)get_register(GUEST(R8));
    if ((flags & MAP_TYPE_MASK) == MAP_SHARED_VALIDATE_TYPE && (flags & MAP_SYNC_FLAG) &&
        !(session->mode & CL_MODE_DISK) && is_pool_fd(fd) && !is_dax(fd))
        flags &= ~(UWord)MAP_SYNC_FLAG;
    SizeT bytes = get_register(GUEST(RSI));
    Addr wanted = VG_PGROUNDDN(address);
    if (kernel_could_give(wanted, bytes) && !(flags & VKI_MAP_ANONYMOUS) && is_pool_fd(fd))
        check_pool_address(wanted, bytes,
                           (flags & (VKI_MAP_FIXED | MAP_NOREPLACE_FLAG)) == VKI_MAP_FIXED);
    /* Valgrind would take this flag for a hint. With MAP_FIXED beside it the kernel decides. */
    if (flags & MAP_NOREPLACE_FLAG)
        flags |= VKI_MAP_FIXED;
    Addr chosen = flags & VKI_MAP_FIXED ? 0 : choose_address(wanted, bytes);
    if (chosen) {
        address = chosen;
        flags |= VKI_MAP_FIXED;
    }
    self.mmap_rewritten = True;
    set_register(GUEST(RDI), address);
    set_register(GUEST(R10), flags);
}

void placement_after_munmap(Addr start, SizeT bytes)
{
    for (UInt i = 0; i < MOVES_KEPT && move_count; i++)
        if (start <= moves[i].start && moves[i].end <= VG_PGROUNDUP(start + bytes))
            moves[i].end = 0;
}

static void note_denied_address(const UWord *args, SysRes result)
{
    Addr wanted = VG_PGROUNDDN(self.mmap_address);
    if (!kernel_could_give(wanted, args[1]))
        return;
    if (sr_isError(result)) {
        if (segment_in_range(SkAnonV | SkFileV, wanted, args[1]))
            VG_(umsg)("mmap at 0x%lx failed: Valgrind's own memory lies in that range\n", wanted);
    } else if (sr_Res(result) != wanted && (args[3] & VKI_MAP_ANONYMOUS)) {
        UInt slot = move_count++ % MOVES_KEPT;
        moves[slot].wanted = wanted;
        moves[slot].start = sr_Res(result);
        moves[slot].end = sr_Res(result) + args[1];
    }
}

void placement_after_mmap(const UWord *args, SysRes result)
{
    if (!self.mmap_rewritten)
        return;
    self.mmap_rewritten = False;
    note_denied_address(args, result);
    /* A system call preserves its argument registers, and compilers rely on that. */
    set_register(GUEST(RDI), self.mmap_address);
    set_register(GUEST(R10), self.mmap_flags);
}
