// SPDX-License-Identifier: GPL-2.0-or-later
#include "used_addresses.h"

enum { SEGMENTS_MAX = 1024 };

/* A pointer may lead just past its object, so `end` counts too. */
static void note(Addr start, Addr end)
{
    for (ULong region = cl_address_region(start); region <= cl_address_region(end); region++)
        tracking->used_regions[region] = 1;
}

void used_addresses_after_unmap(Addr start, SizeT bytes)
{
    if (tracking)
        note(start, start + bytes);
}

/* The program can read Valgrind's own memory too. */
void used_addresses_process_ends(void)
{
    static Addr starts[SEGMENTS_MAX];
    Int count = VG_(am_get_segment_starts)(SkAnonC | SkAnonV | SkFileC | SkFileV | SkShmC, starts,
                                           SEGMENTS_MAX);
    if (count < 0)
        note(0, ~(Addr)0);
    for (Int i = 0; i < count; i++) {
        const NSegment *segment = VG_(am_find_nsegment)(starts[i]);
        /* The kernel chose where Valgrind's first stack and the vDSO are, and anew for each start.
         */
        if (segment->kind != SkAnonV || cl_address_region(segment->start) < CL_REGIONS - 1)
            note(segment->start, segment->end + 1);
    }
}
