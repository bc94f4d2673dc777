// SPDX-License-Identifier: GPL-2.0-or-later
/* The code that a forked run translates is lost when the run ends, and translating is most of a
 * short run. So each run lists the blocks that it translated and the jumps that it chained, and the
 * server repeats those steps before it forks again.
 */
#include "translation_cache.h"

static Bool is_server;
static struct cl_cache_steps *list;
static Bool notes_translations;
/* A jump's place is the same in the server only while the run has translated nothing new. */
static Bool notes_chains;

extern void __real_vgPlain_tt_tc_do_chaining(void *place, UShort sector, UShort entry, Bool fast);

static void note(struct cl_cache_step step)
{
    UInt at = __atomic_fetch_add(&list->count, 1, __ATOMIC_RELAXED);
    if (at < CL_CACHE_STEPS_MAX)
        list->steps[at] = step;
}

void translation_cache_after_fork(void)
{
    notes_chains = is_server;
    notes_translations |= is_server;
    is_server = False;
}

void translation_cache_note_translation(Addr address)
{
    notes_chains = False;
    if (notes_translations)
        note((struct cl_cache_step){.address = address});
}

void __wrap_vgPlain_tt_tc_do_chaining(void *place, UShort sector, UShort entry, Bool fast)
{
    if (notes_chains)
        note((struct cl_cache_step){(Addr)place, 1, sector, entry, fast});
    __real_vgPlain_tt_tc_do_chaining(place, sector, entry, fast);
}

/* The server may have taken the same jump since. Until then it is `movabs r11, ...; call r11`. */
static Bool is_unchained(Addr place)
{
    return VG_(memcmp)((const void *)place, "\x49\xbb", 2) == 0 &&
           VG_(memcmp)((const void *)(place + 10), "\x41\xff\xd3", 3) == 0;
}

void translation_cache_catch_up(Bool is_second_program)
{
    if (!tracking)
        return;
    list = &tracking->cache_steps[is_second_program];
    /* On the first call, the list is that of an earlier server. */
    UInt count = is_server ? min_of(list->count, CL_CACHE_STEPS_MAX) : 0;
    is_server = True;
    for (UInt i = 0; i < count; i++) {
        struct cl_cache_step step = list->steps[i];
        list->steps[i].address = 0;
        if (step.chain) {
            if (step.address && is_unchained(step.address))
                __real_vgPlain_tt_tc_do_chaining((void *)step.address, step.sector, step.entry,
                                                 step.fast);
            continue;
        }
        const NSegment *segment = VG_(am_find_nsegment)(step.address);
        if (segment && segment->kind == SkFileC && segment->hasX &&
            !VG_(search_transtab)(NULL, NULL, NULL, step.address, False))
            VG_(translate)(self_tid, step.address, False, 0, 0, True);
    }
    list->count = 0;
}
