// SPDX-License-Identifier: GPL-2.0-or-later
/* Rewrites a program's mmap so that it succeeds as it would on persistent memory.
 *
 * MAP_SYNC is granted on an ordinary file. And Valgrind hands out addresses below 128 GiB only, so
 * a huge mapping, or one that asks for a high address, is placed by us.
 */
#include "tool.h"

enum { MAP_TYPE_MASK = 0xf, MAP_SHARED_VALIDATE_TYPE = 3, MAP_SYNC_FLAG = 0x80000 };

static const Addr HIGH_START = 0x10000000000;
static const Addr HIGH_END = 0x500000000000;
static const SizeT HUGE_BYTES = 4ULL << 30;
static const SizeT HUGE_ALIGNMENT = 1ULL << 30;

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

static Addr choose_address(Addr hint, SizeT bytes)
{
    if (hint >= HIGH_START && hint < HIGH_END && VG_IS_PAGE_ALIGNED(hint) &&
        first_gap(hint, bytes) == hint)
        return hint;
    return bytes >= HUGE_BYTES ? first_gap(HIGH_START, bytes) : 0;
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
        is_pool_fd(fd) && !is_dax(fd))
        flags &= ~(UWord)MAP_SYNC_FLAG;
    Addr chosen = flags & VKI_MAP_FIXED ? 0 : choose_address(address, get_register(GUEST(RSI)));
    if (chosen) {
        address = chosen;
        flags |= VKI_MAP_FIXED;
    }
    self.mmap_rewritten = True;
    set_register(GUEST(RDI), address);
    set_register(GUEST(R10), flags);
}

/* A system call preserves its argument registers, and compilers rely on that. */
void placement_after_mmap(void)
{
    if (!self.mmap_rewritten)
        return;
    self.mmap_rewritten = False;
    set_register(GUEST(RDI), self.mmap_address);
    set_register(GUEST(R10), self.mmap_flags);
}
