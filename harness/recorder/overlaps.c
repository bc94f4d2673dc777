// SPDX-License-Identifier: GPL-2.0-or-later
/* Operations that overlap form a group, which ends when none is open. A load is logged if its line
 * was stored to by another thread within the group. Logging too many costs only space. */
#include "overlaps.h"

#include "log.h"
#include "mappings.h"
#include "pools.h"

enum { LINE_BYTES = 64, RECENT_LOADS = 256 };
#define SEVERAL_THREADS (~0U)

Bool overlaps_need_loads;

extern void VG_(discard_translations)(Addr start, ULong bytes, const HChar *who);

/* A thread that spins on a line would otherwise log the same load without end. */
static struct recent_load {
    ULong offset, bytes, thread;
    UInt operations_begun, stores;
} recent_loads[RECENT_LOADS];

static Bool is_workload(void)
{
    return session->recording && !tracking && !follows_registrations();
}

static Bool loads_are_needed(void)
{
    return session->overlaps.has_several_threads &&
           (session->op_function_count > 0 || session->overlaps.operations_begun > 0);
}

void overlaps_program_starts(void)
{
    overlaps_need_loads = loads_are_needed();
}

/* This must not happen within generated code. It does not: an --op-function's marker comes from
 * there, but with one of those the loads are needed from the second thread on. */
static void instrument_loads_if_needed(void)
{
    if (overlaps_need_loads || !loads_are_needed())
        return;
    overlaps_need_loads = True;
    VG_(discard_translations)(CL_PAGE_BYTES, ~0ULL - CL_PAGE_BYTES, "crashline");
}

void overlaps_before_syscall(UInt number)
{
    if (is_workload() && (number == __NR_clone || number == __NR_fork || number == __NR_vfork)) {
        session->overlaps.has_several_threads = 1;
        instrument_loads_if_needed();
    }
}

static Bool ends_with(const HChar *text, SizeT bytes, const HChar *suffix)
{
    SizeT length = VG_(strlen)(suffix);
    return bytes >= length && VG_(memcmp)(text + bytes - length, suffix, length) == 0;
}

static void count_operation(Bool begins)
{
    struct cl_overlaps *overlaps = &session->overlaps;
    if (begins && overlaps->open_operations++ == 0)
        overlaps->group_start = overlaps->operations_begun;
    if (begins)
        overlaps->operations_begun++;
    else if (overlaps->open_operations > 0)
        overlaps->open_operations--;
    overlaps->logs_loads = overlaps->open_operations > 1 &&
                           overlaps->operations_begun - overlaps->group_start <= CL_GROUP_MAX;
    instrument_loads_if_needed();
}

/* PMDK's markers count only in a workload that has no others, as in engine/operations.cpp. */
static void note_marker(UInt flags, const HChar *text, SizeT bytes)
{
    struct cl_overlaps *overlaps = &session->overlaps;
    if (flags != CL_MARK_TEXT) {
        if (!overlaps->has_own_markers)
            overlaps->open_operations = 0;
        overlaps->has_own_markers = 1;
        count_operation(flags == CL_MARK_BEGIN);
    } else if (overlaps->has_own_markers) {
        return;
    } else if (ends_with(text, bytes, ".BEGIN")) {
        if (self.text_marker_depth++ == 0)
            count_operation(True);
    } else if (ends_with(text, bytes, ".END") && self.text_marker_depth > 0) {
        if (--self.text_marker_depth == 0)
            count_operation(False);
    }
}

static struct cl_stored_line *entry_of(ULong line)
{
    return &session->overlaps.lines[line * 0x9e3779b97f4a7c15ULL >> 32 & (CL_STORED_LINES_MAX - 1)];
}

static UInt group_number(void)
{
    return session->overlaps.group_start + 1;
}

static void note_store(ULong offset, SizeT bytes)
{
    UInt thread = (UInt)log_author_id();
    for (ULong line = offset / LINE_BYTES; line * LINE_BYTES < offset + bytes; line++) {
        struct cl_stored_line *entry = entry_of(line);
        Bool is_shared = entry->group == group_number() && entry->thread != thread;
        *entry = (struct cl_stored_line){group_number(), is_shared ? SEVERAL_THREADS : thread,
                                         entry->stores + 1};
    }
}

void overlaps_note_event(UInt kind, UInt flags, ULong offset, const void *payload, SizeT bytes)
{
    if (kind == CL_STORE && session->overlaps.open_operations > 0)
        note_store(offset, bytes);
    else if (kind == CL_MARKER && is_workload())
        note_marker(flags, payload, bytes);
}

/* [offset, offset + bytes) lies within one line. */
static void note_load_in_line(ULong offset, ULong bytes)
{
    const struct cl_stored_line *entry = entry_of(offset / LINE_BYTES);
    if (entry->group != group_number() || entry->thread == (UInt)log_author_id())
        return;
    struct recent_load load = {offset, bytes, log_author_id(), session->overlaps.operations_begun,
                               entry->stores};
    struct recent_load *recent = &recent_loads[(offset ^ offset >> 8) % RECENT_LOADS];
    if (VG_(memcmp)(recent, &load, sizeof load) == 0)
        return;
    *recent = load;
    log_event(CL_LOAD, 0, 0, offset, &bytes, sizeof bytes);
}

/* The lock makes this wait for the record of any store that the load has seen. */
static void note_load(ULong offset, ULong bytes)
{
    log_lock();
    for (ULong end = offset + bytes, next; offset < end; offset = next) {
        next = min_of(end, VG_ROUNDDN(offset, LINE_BYTES) + LINE_BYTES);
        note_load_in_line(offset, next - offset);
    }
    log_unlock();
}

void overlaps_after_load(Addr address, UWord bytes)
{
    struct mapping *m;
    if (!session->overlaps.logs_loads)
        return;
    FOR_EACH_MAPPED_PART (m, at, part_end, address, address + bytes) {
        note_load(offset_in(m, at), part_end - at);
    }
}

void overlaps_after_syscall(UInt number, const UWord *args, ULong result)
{
    Bool at_position = number == __NR_read || number == __NR_readv ||
                       (number == __NR_preadv2 && (Long)args[3] == -1);
    Bool at_offset = number == __NR_pread64 || number == __NR_preadv || number == __NR_preadv2;
    if (!session->overlaps.logs_loads || !(at_position || at_offset))
        return;
    Int pool = pool_of_fd((Int)args[0]);
    if (pool < 0)
        return;
    ULong start = at_position ? VG_(lseek)((Int)args[0], 0, VKI_SEEK_CUR) - result : args[3];
    note_load(pool_start(pool) + start, result);
}
