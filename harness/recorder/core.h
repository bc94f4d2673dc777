// SPDX-License-Identifier: GPL-2.0-or-later
/* What Valgrind's core offers in place of a C library, and a few additions to it. */
#ifndef CRASHLINE_CORE_H
#define CRASHLINE_CORE_H

#include "pub_tool_basics.h"

#include "libvex_guest_amd64.h"
#include "pub_tool_aspacemgr.h"
#include "pub_tool_debuginfo.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_machine.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_threadstate.h"
#include "pub_tool_tooliface.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

#define GUEST(field) ((Int)offsetof(VexGuestAMD64State, guest_##field))

/* Of the kernel's, which Valgrind's headers lack. */
enum { MAP_SYNC_FLAG = 0x80000, MADV_REMOVE_ADVICE = 9, FUTEX_OPERATION_MASK = 0x7f };

static inline ULong min_of(ULong a, ULong b)
{
    return a < b ? a : b;
}

static inline ULong max_of(ULong a, ULong b)
{
    return a > b ? a : b;
}

/* SplitMix64. */
static inline UInt random_below(ULong *state, UInt bound)
{
    ULong bits = *state += 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
    return (UInt)((bits ^ bits >> 31) % bound);
}

/* A system call of the tool's own. Failure is a negative errno. */
static inline Long raw_syscall(UWord number, UWord a, UWord b, UWord c, UWord d)
{
    Long result;
    register UWord r10 __asm__("r10") = d;
    register UWord r8 __asm__("r8") = 0;
    register UWord r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return result;
}

static inline Bool is_readable(Addr start, SizeT bytes)
{
    return VG_(am_is_valid_for_client)(start, bytes, VKI_PROT_READ);
}

/* In Valgrind's core library, but not in the headers that it installs. */
extern Int VG_(fd_soft_limit), VG_(fd_hard_limit);
extern SysRes VG_(am_shared_mmap_file_float_valgrind)(SizeT, UInt prot, Int fd, Off64T);
enum { STATUS_YIELDING = 4 };
extern void VG_(release_BigLock)(ThreadId, UInt status, const HChar *who);
extern void VG_(acquire_BigLock)(ThreadId, const HChar *who);
extern Bool VG_(is_exiting)(ThreadId);
extern Int VG_(safe_fd)(Int fd);
struct unwind_start {
    Addr ip, sp, bp;
};
extern UInt VG_(get_StackTrace_wrk)(ThreadId, Addr *ips, UInt count, Addr *sps, Addr *fps,
                                    const struct unwind_start *, Addr stack_end);
extern Bool VG_(lookup_symbol_SLOW)(DiEpoch, const HChar *soname, const HChar *name, Addr *);
extern UInt VG_(debuginfo_generation)(void);
extern Bool VG_(get_fnname_raw)(DiEpoch, Addr, const HChar **);
extern Bool VG_(translate)(ThreadId, Addr, Bool debug, Int verbosity, ULong blocks, Bool redirect);
extern Bool VG_(search_transtab)(Addr *code, UShort *sector, UShort *entry, Addr, Bool update);

#endif
