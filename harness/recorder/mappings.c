// SPDX-License-Identifier: GPL-2.0-or-later
#include "mappings.h"

#include "log.h"
#include "reads.h"

/* An access that starts before a mapping can reach into it; none is longer than this. */
enum { ACCESS_MAX_BYTES = 4096 };

Addr mapped_start;
SizeT mapped_bytes;

static struct mapping *mappings;
static SizeT count;
static Bool ever_made;

static SizeT first_ending_after(Addr address)
{
    SizeT low = 0;
    SizeT high = count;
    while (low < high) {
        SizeT middle = (low + high) / 2;
        if (mappings[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct mapping *mapping_within(Addr start, Addr end)
{
    for (SizeT i = first_ending_after(start); i < count && mappings[i].start < end; i++)
        if (mappings[i].generation == session->pools[mappings[i].pool].generation)
            return &mappings[i];
    return NULL;
}

static void update_mapped_range(void)
{
    mapped_start = count ? mappings[0].start - ACCESS_MAX_BYTES : 0;
    mapped_bytes = count ? mappings[count - 1].end - mapped_start : 0;
}

static void insert(struct mapping m)
{
    SizeT at = first_ending_after(m.start);
    mappings = VG_(realloc)("crashline.mappings", mappings, (count + 1) * sizeof m);
    VG_(memmove)(&mappings[at + 1], &mappings[at], (count - at) * sizeof m);
    mappings[at] = m;
    count++;
    update_mapped_range();
}

static void log_mapping(UInt kind, const struct mapping *m, Addr start, Addr end)
{
    ULong payload[] = {end - start, start, CL_MAP_SPARSE_WITHOUT_MAP_SYNC};
    SizeT words = kind == CL_MAP && m->is_sparse_without_map_sync ? 3 : 2;
    if (m->shared)
        log_event(kind, 0, 0, offset_in(m, start), payload, words * sizeof *payload);
}

void mapping_add(struct mapping m, SizeT bytes)
{
    /* No pool is as long as its span, so the rest of such a mapping cannot be used. */
    ULong span_end = pool_start(m.pool + 1);
    if (!follows_registrations())
        bytes = min_of(bytes, span_end - min_of(m.offset, span_end));
    if (bytes == 0)
        return;
    m.end = m.start + VG_PGROUNDUP(bytes);
    m.generation = session->pools[m.pool].generation;
    insert(m);
    ever_made = True;
    log_mapping(CL_MAP, &m, m.start, m.end);
}

void mapping_remove(Addr start, SizeT bytes)
{
    Addr end = start + VG_PGROUNDUP(bytes);
    for (SizeT at; (at = first_ending_after(start)) < count && mappings[at].start < end && bytes;) {
        reads_forget_private_writes(&mappings[at]);
        struct mapping old = mappings[at];
        count--;
        VG_(memmove)(&mappings[at], &mappings[at + 1], (count - at) * sizeof old);
        update_mapped_range();
        if (old.generation == session->pools[old.pool].generation)
            log_mapping(CL_UNMAP, &old, max_of(start, old.start), min_of(end, old.end));
        struct mapping below = old;
        struct mapping above = old;
        below.end = start;
        above.start = end;
        above.offset = offset_in(&old, end);
        if (old.start < start)
            insert(below);
        if (old.end > end)
            insert(above);
    }
}

Bool mapping_ever_made(void)
{
    return ever_made;
}
