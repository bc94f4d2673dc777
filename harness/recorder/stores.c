// SPDX-License-Identifier: GPL-2.0-or-later
/* The lock is taken before a pool store and its bytes are read back after it, so the log has the
 * order that memory saw and never a store that faulted. Valgrind splits some instructions into
 * pieces (rep iterations, masked lanes); they are gathered here into the one store of P3.
 */
#include "stores.h"

#include "addresses.h"
#include "deaths.h"
#include "log.h"
#include "mappings.h"
#include "pools.h"
#include "ranges.h"
#include "stacks.h"
#include "unfenced.h"

static Bool holds_lock;

static void take_lock(void)
{
    if (!holds_lock)
        log_lock();
    holds_lock = True;
}

static void drop_lock(void)
{
    if (!holds_lock)
        return;
    session->intent.bytes = 0;
    holds_lock = False;
    log_unlock();
}

static void await_fence(void)
{
    self.awaits_fence = 1;
    self.has_flushed = True;
    if (!session->fence_awaited)
        session->fence_awaited = 1;
}

static Bool makes_remarks(void)
{
    return !tracking && !follows_registrations();
}

/* Logs what the pool holds at [start, stop), and returns the flags for any further piece. */
static UInt log_stored(Addr start, Addr stop, UInt flags, UInt stack)
{
    const struct mapping *m;
    FOR_EACH_MAPPED_PART (m, at, part_end, start, stop) {
        if (!m->shared)
            continue;
        if (offset_in(m, part_end) > pool_end(m->pool))
            pools_refresh();
        /* The rest of the last page can be stored to, but is no part of the file. */
        ULong offset = offset_in(m, at);
        ULong end = min_of(offset_in(m, part_end), pool_end(m->pool));
        for (Addr from = at; offset < end;) {
            SizeT bytes = min_of(end - offset, CL_PAYLOAD_MAX_BYTES - offset % 8);
            Bool persistent =
                !(session->mode & CL_MODE_ANNOTATIONS) || ranges_store_is_persistent(from, &bytes);
            if (persistent || !follows_registrations()) {
                const ULong range[] = {bytes, 0};
                if (!persistent)
                    log_event(CL_ANNOTATION, CL_VOLATILE, 0, offset, range, sizeof range);
                log_event(CL_STORE, flags & 0xff, stack, logged_offset(m, from), (const void *)from,
                          bytes);
                flags |= CL_STORE_JOINED;
            }
            if (persistent && makes_remarks())
                addresses_after_store(stack, m->pool, offset, from, bytes);
            from += bytes;
            offset += bytes;
        }
    }
    self.has_exposed_store = True;
    if (flags & CL_STORE_NON_TEMPORAL) {
        await_fence();
        unfenced_after_non_temporal_store();
    }
    return flags;
}

static void log_open_store(Addr start, Addr stop)
{
    if (start < stop) {
        take_lock();
        self.store.flags = log_stored(start, stop, self.store.flags, self.store.stack);
    }
}

void store_before(Addr address, UWord bytes_and_flags, Addr ip)
{
    SizeT bytes = (UInt)bytes_and_flags;
    const struct mapping *m = mapping_within(address, address + bytes);
    if (!m || !m->shared || !session->recording)
        return;
    struct open_store *store = &self.store;
    if (!self.store_open) {
        death_point(CL_BEFORE_STORE, ip);
        *store = (struct open_store){.low = address,
                                     .high = address,
                                     .flags = bytes_and_flags >> STORE_FLAGS_SHIFT,
                                     .stack = stack_at(ip)};
        self.store_open = 1;
    } else if (address != store->high && address + bytes != store->low) {
        log_open_store(store->low, store->high);
        store->low = store->high = address;
    }
    store->next = address;
    store->next_bytes = bytes;

    take_lock();
    Addr low = max_of(min_of(address, store->low), m->start);
    Addr high = min_of(max_of(address + bytes, store->high), m->end);
    session->intent.offset = offset_in(m, low);
    session->intent.thread = log_thread_id();
    session->intent.stack = store->stack;
    session->intent.flags = store->flags & 0xff;
    __atomic_store_n(&session->intent.bytes, high - low, __ATOMIC_RELEASE);
}

/* `stored` is 0 after a compare-and-swap that failed. */
void store_after(UWord stored)
{
    struct open_store *store = &self.store;
    if (!store->next_bytes)
        return;
    if (stored) {
        store->descending = store->next < store->low;
        store->low = min_of(store->low, store->next);
        store->high = max_of(store->high, store->next + store->next_bytes);
    }
    store->next_bytes = 0;
    if (!(store->flags & STORE_PIECEWISE))
        store_finish();
}

/* After maskmovdqu or maskmovq, for which Valgrind also rewrites the bytes that are masked off. */
void store_masked(Addr address, UWord mask_register, UWord bytes, Addr ip)
{
    if (!self.store_open)
        return;
    UChar mask[16];
    VG_(get_shadow_regs_area)(self_tid, mask, 0, (PtrdiffT)mask_register, bytes);
    for (UWord i = 0; i < bytes; i++) {
        if (mask[i] & 0x80) {
            store_before(address + i, 1, ip);
            store_after(1);
        }
    }
    store_finish();
}

void store_finish(void)
{
    if (!self.store_open)
        return;
    log_open_store(self.store.low, self.store.high);
    self.store_open = 0;
    self.store.next_bytes = 0;
    drop_lock();
    if (self.store.low < self.store.high)
        deaths_after_store(self.store.stack);
}

/* The thread leaves generated code in mid-instruction: a piece faulted, or its time ran out inside
 * a rep. Others must get the lock, but must not find half a word in the log. */
void store_pause(void)
{
    struct open_store *store = &self.store;
    if (!self.store_open)
        return;
    if (store->next_bytes) {
        store_finish();
        return;
    }
    if (store->descending) {
        Addr edge = min_of(VG_ROUNDUP(store->low, 8), store->high);
        log_open_store(edge, store->high);
        store->high = edge;
    } else {
        Addr edge = max_of(VG_ROUNDDN(store->high, 8), store->low);
        log_open_store(store->low, edge);
        store->low = edge;
    }
    drop_lock();
}

void store_by_kernel(Addr start, SizeT bytes)
{
    UInt stack = stack_here();
    log_lock();
    log_stored(start, start + bytes, CL_STORE_KERNEL, stack);
    log_unlock();
}

void flush_line(Addr address, UWord kind, Addr ip)
{
    const struct mapping *m = mapping_within(address, address + 1);
    if (!m && follows_registrations())
        log_event(CL_FLUSH, kind, stack_at(ip), logged_stray_offset(VG_ROUNDDN(address, 64)), NULL,
                  0);
    if (!m && makes_remarks())
        log_event(CL_REMARK, CL_REMARK_STRAY_FLUSH, stack_at(ip), address, NULL, 0);
    if (!m || !m->shared || !session->recording)
        return;
    death_point(CL_BEFORE_FLUSH, ip);
    unfenced_before_flush();
    log_event(CL_FLUSH, kind, stack_at(ip), VG_ROUNDDN(logged_offset(m, address), 64), NULL, 0);
    self.has_exposed_store = kind != CL_CLFLUSH;
    if (kind != CL_CLFLUSH)
        await_fence();
}

/* Lint does not take a lock inside the C library for a fence, so the locked instructions that
 * follow such a lock must be logged as well. */
static Bool is_in_c_library(Addr ip)
{
    const DebugInfo *object = VG_(find_DebugInfo)(VG_(current_DiEpoch)(), ip);
    const HChar *name = object ? VG_(DebugInfo_get_soname)(object) : NULL;
    return name && (VG_STREQN(7, name, "libc.so") || VG_STREQN(8, name, "ld-linux") ||
                    VG_STREQN(10, name, "libpthread") || VG_STREQN(9, name, "libstdc++") ||
                    VG_STREQN(7, name, "libpmem"));
}

/* Locked instructions are everywhere, so generated code reports only those that have something to
 * complete. */
void fence(UWord kind, Addr ip)
{
    if (kind != CL_LOCKED && self.has_flushed)
        death_point(CL_BEFORE_FENCE, ip);
    Bool completes = self.awaits_fence && session->fence_awaited;
    if (session->recording && (completes || (kind != CL_LOCKED && mapping_ever_made())))
        log_event(CL_FENCE, kind, stack_at(ip), 0, NULL, 0);
    unfenced_after_fence();
    /* A lock taken between a store and its flush leaves the store as exposed as it was. */
    self.has_exposed_store = self.has_exposed_store && !self.has_flushed;
    self.has_flushed = self.has_flushed && kind == CL_LOCKED && !tracking && is_in_c_library(ip);
    self.awaits_fence = self.has_flushed;
}
