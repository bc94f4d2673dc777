// SPDX-License-Identifier: GPL-2.0-or-later
/* With a pool, all of it counts except what was withdrawn. Under CL_MODE_REGISTERED there is no
 * pool: whatever is registered becomes a mapping. Each file then has a span of offsets of its own,
 * so that processes agree on what they share wherever they map it.
 */
#include "ranges.h"

#include "log.h"
#include "mappings.h"

#include "pub_tool_rangemap.h"

enum { UNKNOWN, REGISTERED, WITHDRAWN };

static RangeMap *states;
static UWord run_low = 1, run_high, run_state; /* the last look-up */

/* The mapping that the last registration made, until something is stored. */
static Addr unused_start;
static SizeT unused_bytes;

static RangeMap *all_states(void)
{
    if (!states)
        states = VG_(newRangeMap)(VG_(malloc), "crashline.ranges", VG_(free), UNKNOWN);
    return states;
}

static void set_state(Addr start, SizeT bytes, UWord state)
{
    if (bytes == 0 || start + bytes < start)
        return;
    VG_(bindRangeMap)(all_states(), start, start + bytes - 1, state);
    run_low = 1;
    run_high = 0;
}

/* Shortens `bytes` to those that share the first one's state. */
static UWord state_at(Addr start, SizeT *bytes)
{
    if (start < run_low || start > run_high)
        VG_(lookupRangeMap)(&run_low, &run_high, &run_state, all_states(), start);
    if (*bytes - 1 > run_high - start)
        *bytes = run_high - start + 1;
    return run_state;
}

Bool ranges_store_is_persistent(Addr start, SizeT *bytes)
{
    UWord state = state_at(start, bytes);
    unused_bytes = 0;
    return follows_registrations() ? state == REGISTERED : state != WITHDRAWN;
}

ULong ranges_span_of(ULong device, ULong inode, Bool add)
{
    log_lock();
    UInt number = 0;
    while (number < session->span_count &&
           (session->spans[number].device != device || session->spans[number].inode != inode))
        number++;
    if (number == CL_SPANS_MAX && add) {
        refuse("the program registered more than %d files, which is the limit. Check fewer at a "
               "time",
               CL_SPANS_MAX);
    } else if (number == session->span_count && add) {
        session->spans[number].device = device;
        session->spans[number].inode = inode;
        session->span_count++;
    }
    Bool known = number < session->span_count;
    log_unlock();
    return known ? (number + 1) * CL_SPAN_BYTES : 0;
}

/* Makes mappings of the pages that have none yet, and returns whether there were any. */
static Bool map_registered_pages(Addr start, SizeT bytes)
{
    Bool made = False;
    Addr stop = VG_PGROUNDUP(start + bytes);
    for (Addr at = VG_PGROUNDDN(start), end = 0; at < stop; at = end) {
        const NSegment *segment = VG_(am_find_nsegment)(at);
        const struct mapping *next = mapping_within(at, stop);
        if (next && next->start <= at) {
            end = next->end;
            continue;
        }
        end = segment ? min_of(segment->end, (next ? next->start : stop) - 1) + 1
                      : at + CL_PAGE_BYTES;
        if (!segment || segment->kind == SkResvn)
            continue;
        ULong offset = segment->kind == SkFileC ? ranges_span_of(segment->dev, segment->ino, True) +
                                                      segment->offset + (at - segment->start)
                                                : ranges_span_of(0, VG_(getpid)(), True) + at;
        mapping_add((struct mapping){.start = at, .offset = offset, .shared = True}, end - at);
        made = True;
    }
    return made;
}

void ranges_register(Addr start, SizeT bytes)
{
    set_state(start, bytes, REGISTERED);
    if (follows_registrations() && bytes > 0) {
        unused_start = start;
        unused_bytes = map_registered_pages(start, bytes) ? bytes : 0;
    }
}

void ranges_withdraw(Addr start, SizeT bytes)
{
    set_state(start, bytes, WITHDRAWN);
    /* A mapping otherwise stays, since earlier stores may yet be flushed. But PMDK probes for the
     * tool with a variable of its own, whose page would slow every store near it. */
    if (bytes > 0 && start == unused_start && bytes == unused_bytes && bytes <= sizeof(UWord) &&
        VG_PGROUNDDN(start) == VG_PGROUNDDN(start + bytes - 1))
        mapping_remove(VG_PGROUNDDN(start), CL_PAGE_BYTES);
}

UWord ranges_check(Addr start, SizeT bytes)
{
    enum { OUTSIDE, INSIDE, PARTLY_INSIDE };
    SizeT inside = 0;
    for (SizeT done = 0, run = 0; done < bytes && start + done >= start; done += run) {
        run = bytes - done;
        if (state_at(start + done, &run) == REGISTERED)
            inside += run;
    }
    if (inside == 0)
        return OUTSIDE;
    return inside == bytes ? INSIDE : PARTLY_INSIDE;
}

void ranges_after_mmap(Addr start, SizeT bytes)
{
    for (SizeT done = 0, run = 0; states && done < bytes; done += run) {
        run = bytes - done;
        UWord state = state_at(start + done, &run);
        if (state == WITHDRAWN)
            set_state(start + done, run, UNKNOWN);
        else if (state == REGISTERED && follows_registrations())
            map_registered_pages(start + done, run);
    }
}

void ranges_after_munmap(Addr start, SizeT bytes)
{
    if (states)
        set_state(start, VG_PGROUNDUP(bytes), UNKNOWN);
}

void ranges_print(void)
{
    UInt printed = 0;
    for (UInt i = 0; i < VG_(sizeRangeMap)(all_states()); i++) {
        UWord low;
        UWord high;
        UWord state;
        VG_(indexRangeMap)(&low, &high, &state, states, i);
        if (state == REGISTERED)
            log_text(CL_MESSAGE, "[%u] Mapping base: 0x%lx\tsize: %lu", printed++, low,
                     high - low + 1);
    }
}
