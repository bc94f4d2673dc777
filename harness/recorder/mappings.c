// SPDX-License-Identifier: GPL-2.0-or-later
/* Where this process has the pool mapped: a sorted array of ranges that do not overlap. */
#include "tool.h"

/* An access that starts before a mapping can reach into it; none is longer than this. */
enum { ACCESS_MAX_BYTES = 4096 };

Addr hull_start;
SizeT hull_bytes;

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
        if (mappings[i].generation == session->pool_generation)
            return &mappings[i];
    return NULL;
}

static void update_hull(void)
{
    hull_start = count ? mappings[0].start - ACCESS_MAX_BYTES : 0;
    hull_bytes = count ? mappings[count - 1].end - hull_start : 0;
}

static void insert(struct mapping m)
{
    SizeT at = first_ending_after(m.start);
    mappings = VG_(realloc)("crashline.mappings", mappings, (count + 1) * sizeof m);
    VG_(memmove)(&mappings[at + 1], &mappings[at], (count - at) * sizeof m);
    mappings[at] = m;
    count++;
    update_hull();
}

static void log_mapping(UInt kind, const struct mapping *m, Addr start, Addr end)
{
    ULong payload[] = {end - start, start};
    if (m->shared)
        log_event(kind, 0, 0, offset_in(m, start), payload, sizeof payload);
}

void mapping_add(Addr start, SizeT bytes, ULong offset, Bool shared)
{
    struct mapping m = {
        start, start + VG_PGROUNDUP(bytes), offset, session->pool_generation, shared, NULL};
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
        update_hull();
        if (old.generation == session->pool_generation)
            log_mapping(CL_UNMAP, &old, max_of(start, old.start), min_of(end, old.end));
        if (old.start < start)
            insert(
                (struct mapping){old.start, start, old.offset, old.generation, old.shared, NULL});
        if (old.end > end)
            insert((struct mapping){end, old.end, offset_in(&old, end), old.generation, old.shared,
                                    NULL});
    }
}

Bool mapping_ever_made(void)
{
    return ever_made;
}

Bool is_pool_fd(Int fd)
{
    struct vg_stat status;
    if (VG_(fstat)(fd, &status) != 0 || !(VKI_S_ISREG(status.mode) || VKI_S_ISCHR(status.mode)))
        return False;
    /* Another process may have created the pool a moment ago, and not have logged it yet. */
    if (!session->pool_exists && session->recording)
        pool_refresh(False);
    return session->pool_exists && status.dev == session->pool_device &&
           status.ino == session->pool_inode;
}
