// SPDX-License-Identifier: GPL-2.0-or-later
/* Where this process has the pools mapped: a sorted array of ranges that do not overlap. */
#ifndef CRASHLINE_MAPPINGS_H
#define CRASHLINE_MAPPINGS_H

#include "context.h"
#include "log.h"

struct mapping {
    Addr start, end;
    ULong offset; /* with its pool's start */
    UInt pool, generation;
    Bool shared;
    Bool has_read_only_fd; /* the kernel then ignores msync */
    Bool is_sparse_without_map_sync;
    struct _VgHashTable *private_writes; /* reads.c: what this private mapping has overwritten */
};

/* Generated code calls a helper only for an address within this range, which spans all mappings. */
extern Addr mapped_start;
extern SizeT mapped_bytes;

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

/* For an address in no mapping, under CL_MODE_REGISTERED. Its span belongs to no file. */
static inline ULong logged_stray_offset(Addr address)
{
    log_base = VG_ROUNDDN(address, CL_SPAN_BYTES);
    return address - log_base;
}

#endif
