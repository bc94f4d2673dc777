// SPDX-License-Identifier: GPL-2.0-or-later
/* What the files of the Valgrind tool share.
 *
 * The tool has two jobs, alone or together: it records what a program does to the pool, and it
 * tracks which bytes of a crash image a checker reads. Valgrind runs one thread of a process at a
 * time, so only what lies in the session needs atomics.
 */
#ifndef CRASHLINE_TOOL_H
#define CRASHLINE_TOOL_H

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

#include "session.h"

#define GUEST(field) ((Int)offsetof(VexGuestAMD64State, guest_##field))

/* Of the kernel's, which Valgrind's headers lack. */
enum { MAP_SYNC_FLAG = 0x80000, MADV_REMOVE_ADVICE = 9 };

static inline ULong min_of(ULong a, ULong b)
{
    return a < b ? a : b;
}

static inline ULong max_of(ULong a, ULong b)
{
    return a > b ? a : b;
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
extern SysRes VG_(am_shared_mmap_file_float_valgrind)(SizeT, UInt prot, Int fd, Off64T);
extern Int VG_(safe_fd)(Int fd);
extern UInt VG_(debuginfo_generation)(void);
extern Bool VG_(get_fnname_raw)(DiEpoch, Addr, const HChar **);
extern Bool VG_(translate)(ThreadId, Addr, Bool debug, Int verbosity, ULong blocks, Bool redirect);
extern Bool VG_(search_transtab)(Addr *code, UShort *sector, UShort *entry, Addr, Bool update);

/* ---- main.c ---- */

/* The bytes that one instruction has stored and the log does not have yet. */
struct open_store {
    Addr low, high;
    Addr next; /* the piece about to be stored, which may still fault */
    SizeT next_bytes;
    UInt flags, stack;
    Bool descending;
};

struct thread {
    UWord store_open;   /* these three are tested by generated code, hence whole words */
    UWord awaits_fence; /* it has made a weak flush or non-temporal store since its last fence */
    Addr op_frame;      /* the stack pointer on entry to an --op-function, or all ones */
    struct open_store store;
    ULong id; /* pid << 32 | tid, or 0 until first needed */
    UInt op_depth;
    UInt text_marker_depth; /* of PMDK's NAME.BEGIN and NAME.END */
    UInt syscall;
    Bool has_flushed;            /* it awaits a fence for what it is known to have done */
    Bool in_window;              /* it has stored to a pool since its last fence or sync */
    Bool is_unfenced;            /* it has made a non-temporal store since its last fence */
    Bool has_called_since_flush; /* it has made a system call since its last flush */
    Bool holds_lock_for_signal;
    Int written_pool; /* during a write: the pool's number, or -1 */
    Bool mmap_rewritten;
    UWord mmap_address, mmap_flags; /* the program's own, while mmap runs with ours */
    Long size_before; /* of the file that its system call may create or remove; -1 if absent */
    Long read_position;
    SizeT read_bytes;
};

extern struct cl_session *session;
extern struct cl_tracking *tracking; /* NULL unless reads are tracked */
extern struct thread self;           /* the running thread's; the others' are parked */
extern ThreadId self_tid;
extern UInt live_threads; /* of this process */

void become(ThreadId tid);
void refuse(const HChar *format, ...) PRINTF_CHECK(1, 2);

static inline Bool follows_registrations(void)
{
    return (session->mode & CL_MODE_REGISTERED) != 0;
}

static inline Bool is_scheduled(void)
{
    return (session->mode & CL_MODE_SCHEDULED) != 0;
}

static inline ULong pool_start(UInt pool)
{
    return pool * CL_POOL_SPAN_BYTES;
}

static inline ULong pool_end(UInt pool)
{
    return pool_start(pool) + session->pools[pool].bytes;
}

/* ---- log.c ---- */

void log_reset_process(void);
ULong log_thread_id(void);
void log_lock(void); /* nests */
void log_unlock(void);
void log_event(UInt kind, UInt flags, UInt stack, ULong offset, const void *payload, SizeT bytes);
/* Only under CL_MODE_REGISTERED. */
void log_text(UInt kind, const HChar *format, ...) PRINTF_CHECK(2, 3);
extern ULong log_base; /* of the next event: its address less its offset */

/* ---- stacks.c ---- */

UInt stack_at(Addr ip);
UInt stack_here(void);

/* ---- mappings.c ---- */

struct mapping {
    Addr start, end;
    ULong offset; /* with its pool's start */
    UInt pool, generation;
    Bool shared;
    Bool has_read_only_fd; /* the kernel then ignores msync */
    Bool is_sparse_without_map_sync;
    struct _VgHashTable *private_writes; /* reads.c: what this private mapping has overwritten */
};

/* Generated code calls a helper only for an address within this hull of all mappings. */
extern Addr hull_start;
extern SizeT hull_bytes;

/* The lowest live mapping that overlaps [start, end), or NULL. */
struct mapping *mapping_within(Addr start, Addr end);
/* Fills in its `end` and `generation`. */
void mapping_add(struct mapping m, SizeT bytes);
void mapping_remove(Addr start, SizeT bytes);
Bool mapping_ever_made(void);

/* Runs the body for each part [at, part_end) of [first, stop) that one mapping `m` holds. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `at` and `part_end` are declared here */
#define FOR_EACH_MAPPED_PART(m, at, part_end, first, stop)                                         \
    for (Addr at = (first), part_end = 0;                                                          \
         (at) < (stop) && ((m) = mapping_within(at, stop)) != NULL &&                              \
         ((at) = max_of(at, (m)->start), (part_end) = min_of(stop, (m)->end), True);               \
         (at) = (part_end))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline ULong offset_in(const struct mapping *m, Addr address)
{
    return m->offset + (address - m->start);
}

/* The same, for the event that is logged next. */
static inline ULong logged_offset(const struct mapping *m, Addr address)
{
    log_base = m->start - m->offset;
    return offset_in(m, address);
}

/* ---- ranges.c ---- */

void ranges_register(Addr start, SizeT bytes);
void ranges_withdraw(Addr start, SizeT bytes);
UWord ranges_check(Addr start, SizeT bytes);
/* Shortens `bytes` to those for which the answer holds. */
Bool ranges_store_is_persistent(Addr start, SizeT *bytes);
/* The first offset of that file's span, or 0 if it has none. */
ULong ranges_span_of(ULong device, ULong inode, Bool add);
void ranges_after_mmap(Addr start, SizeT bytes);
void ranges_after_munmap(Addr start, SizeT bytes);
void ranges_print(void);

/* ---- requests.c ---- */

UWord answer_pmemcheck(UWord request, const UWord *args);

/* ---- placement.c ---- */

void placement_before_mmap(void);
void placement_after_mmap(const UWord *args, SysRes result);
void placement_after_munmap(Addr start, SizeT bytes);

/* ---- side_files.c ---- */

/* Returns False if the descriptor has no path. `path` has room for CL_PATH_BYTES. */
Bool path_of_fd(Int fd, HChar *path);
void side_files_before_syscall(UInt number, const UWord *args);
void side_files_after_syscall(UInt number, const UWord *args, SysRes result);

/* ---- schedule.c ---- */

/* How many more blocks may start. Generated code counts it down. */
extern Word schedule_fuel;

void schedule_start(void);
void schedule_thread_created(ThreadId child);
void schedule_thread_ends(ThreadId tid);
void schedule_after_fork(ThreadId tid);
void schedule_before_syscall(ThreadId tid, UInt number);
void schedule_after_syscall(void);
void schedule_code_starts(ThreadId tid);
void schedule_code_stops(ThreadId tid);
UWord schedule_out_of_fuel(void);
UWord schedule_point(UWord is_syscall);

/* ---- stores.c ---- */

/* More store flags, which never reach the log. */
enum { STORE_PIECEWISE = 0x100, STORE_FLAGS_SHIFT = 32 };

void store_before(Addr address, UWord bytes_and_flags, Addr ip);
void store_after(UWord stored);
void store_masked(Addr address, UWord mask_register, UWord bytes, Addr ip);
void store_finish(void);
void store_pause(void);
void store_by_kernel(Addr start, SizeT bytes);
void flush_line(Addr address, UWord kind, Addr ip);
void fence(UWord kind, Addr ip);

/* ---- reads.c ---- */

void reads_set_mode(const HChar *name);
void reads_load(Addr address, UWord bytes);
void reads_store(Addr address, UWord bytes);
void reads_forget_private_writes(struct mapping *m);
void reads_before_syscall(UInt number, const UWord *args);
void reads_after_syscall(UInt number, const UWord *args, SysRes result);

/* ---- markers.c ---- */

Int op_function_at(Addr ip);
void op_function_enter(UWord index, Addr sp, Addr ip);
void op_function_leave(Addr sp, Addr ip);
Bool handle_request(ThreadId tid, UWord *args, UWord *answer);

/* ---- translation_cache.c ---- */

void translation_cache_catch_up(void);
void translation_cache_after_fork(void);
void translation_cache_note_translation(Addr address);

/* ---- instrument.c ---- */

IRSB *instrument(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
                 const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word,
                 IRType host_word);

#endif
