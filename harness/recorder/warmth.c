// SPDX-License-Identifier: GPL-2.0-or-later
/* Keeps the fork server's code cache warm.
 *
 * What a forked run translates dies with it, and translating is most of a short run. So each run
 * leaves a list, and the server does the same work once before it forks again.
 */
#include "tool.h"

static Bool is_server;
static Bool notes_translations;
/* A jump's place is the same in the server only while the run has translated nothing new. */
static Bool notes_chains;

extern void __real_vgPlain_tt_tc_do_chaining(void *place, UShort sector, UShort entry, Bool fast);

static void note(struct cl_warmth work)
{
    UInt at = __atomic_fetch_add(&tracking->warmth_count, 1, __ATOMIC_RELAXED);
    if (at < CL_WARM_MAX)
        tracking->warmth[at] = work;
}

void warmth_after_fork(void)
{
    notes_chains = is_server;
    notes_translations |= is_server;
    is_server = False;
}

void warmth_note_translation(Addr address)
{
    notes_chains = False;
    if (notes_translations)
        note((struct cl_warmth){.address = address});
}

void __wrap_vgPlain_tt_tc_do_chaining(void *place, UShort sector, UShort entry, Bool fast)
{
    if (notes_chains)
        note((struct cl_warmth){(Addr)place, 1, sector, entry, fast});
    __real_vgPlain_tt_tc_do_chaining(place, sector, entry, fast);
}

/* The server may have taken the same jump since. Until then it is `movabs r11, ...; call r11`. */
static Bool is_unchained(Addr place)
{
    return VG_(memcmp)((const void *)place, "\x49\xbb", 2) == 0 &&
           VG_(memcmp)((const void *)(place + 10), "\x41\xff\xd3", 3) == 0;
}

void warmth_catch_up(void)
{
    if (!tracking)
        return;
    /* On the first call, the list is that of an earlier server. */
    UInt count = is_server ? min_of(tracking->warmth_count, CL_WARM_MAX) : 0;
    is_server = True;
    for (UInt i = 0; i < count; i++) {
        struct cl_warmth work = tracking->warmth[i];
        tracking->warmth[i].address = 0;
        if (work.chain) {
            if (work.address && is_unchained(work.address))
                __real_vgPlain_tt_tc_do_chaining((void *)work.address, work.sector, work.entry,
                                                 work.fast);
            continue;
        }
        const NSegment *segment = VG_(am_find_nsegment)(work.address);
        if (segment && segment->kind == SkFileC && segment->hasX &&
            !VG_(search_transtab)(NULL, NULL, NULL, work.address, False))
            VG_(translate)(self_tid, work.address, False, 0, 0, True);
    }
    tracking->warmth_count = 0;
}
