// SPDX-License-Identifier: GPL-2.0-or-later
#include "code_path.h"

enum { MARK_BITS = 16, SEGMENTS_MAX = 64 };

static const ULong ODD_MULTIPLIER = 0x9e3779b97f4a7c15ULL;

/* Each process has its own, since the fork server's code runs beside that of its child. */
static ULong marks[(1 << MARK_BITS) / sizeof(ULong)];

UChar *code_path_mark(Addr address)
{
    return (UChar *)marks + (address * ODD_MULTIPLIER >> (64 - MARK_BITS));
}

static Bool is_clients(const NSegment *segment)
{
    return segment && (segment->kind == SkFileC || segment->kind == SkAnonC);
}

/* Valgrind loads the program below all other files. */
static Addr end_of_program(void)
{
    Addr starts[SEGMENTS_MAX];
    if (VG_(am_get_segment_starts)(SkFileC, starts, SEGMENTS_MAX) <= 0)
        return ~(Addr)0;
    Addr end = starts[0];
    while (is_clients(VG_(am_find_nsegment)(end)))
        end = VG_(am_find_nsegment)(end)->end + 1;
    return end;
}

void code_path_program_starts(void)
{
    tracking->program_end = max_of(tracking->program_end, end_of_program());
    code_path_begin();
}

void code_path_begin(void)
{
    VG_(memset)(marks, 0, sizeof marks);
    __atomic_fetch_add(&tracking->open_code_paths, 1, __ATOMIC_RELAXED);
}

void code_path_end(void)
{
    ULong hash = 0;
    for (UInt i = 0; i < sizeof marks / sizeof *marks; i++) {
        hash = (hash + marks[i] + 1) * ODD_MULTIPLIER;
        hash ^= hash >> 32;
    }
    __atomic_fetch_add(&tracking->code_path, hash, __ATOMIC_RELAXED);
    __atomic_fetch_sub(&tracking->open_code_paths, 1, __ATOMIC_RELAXED);
}
