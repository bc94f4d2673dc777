// SPDX-License-Identifier: GPL-2.0-or-later
/* Unwinding costs several times what logging a store does. So a stack is cached together with
 * the places of its return addresses: at the same instruction and stack pointer, with the same
 * values in those places, it is the same stack.
 */
#include "stacks.h"

#include "java.h"
#include "log.h"

#include "pub_tool_hashtable.h"
#include "pub_tool_stacktrace.h"

enum { FRAMES_MAX = 32, CACHE_SETS = 1024, CACHE_WAYS = 8, NAME_MAX_BYTES = 512 };

struct cached_stack {
    Addr ip, sp;
    UInt stack, callers, generation;
    struct {
        const Addr *place;
        Addr value;
    } returns[FRAMES_MAX - 1];
};

struct frames {
    UInt count;
    Addr ips[FRAMES_MAX], sps[FRAMES_MAX], fps[FRAMES_MAX];
    struct java_frame java[FRAMES_MAX];
};

struct numbered_stack {
    struct numbered_stack *next; /* the first two fields are VgHashTable's */
    UWord hash;
    UInt stack;
};

static struct cached_stack *cache[CACHE_SETS][CACHE_WAYS];
static UInt evictions;
static VgHashTable *numbers;

static UWord mix(UWord hash, UWord value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 29;
}

static SizeT put_text(HChar *out, const HChar *text, SizeT limit)
{
    SizeT bytes = VG_(strnlen)(text, limit - 1);
    VG_(memcpy)(out, text, bytes);
    out[bytes] = 0;
    return bytes + 1;
}

static SizeT put_frame(HChar *out, Addr address, const HChar *object, const HChar *function)
{
    VG_(memcpy)(out, &address, sizeof address);
    SizeT used = sizeof address + put_text(out + sizeof address, object, CL_PATH_BYTES);
    return used + put_text(out + used, function, NAME_MAX_BYTES);
}

static void log_stack(UInt stack, const struct frames *frames)
{
    const Addr *ips = frames->ips;
    static HChar payload[CL_PAYLOAD_MAX_BYTES];
    DiEpoch epoch = VG_(current_DiEpoch)();
    SizeT used = 0;
    for (UInt i = 0;
         i < frames->count && used + 8 + CL_PATH_BYTES + NAME_MAX_BYTES <= sizeof payload; i++) {
        if (frames->java[i].method) {
            struct java_source source;
            java_source_of(frames->java[i], &source);
            used += put_frame(payload + used, source.line, source.file, source.method);
            continue;
        }
        const DebugInfo *object = VG_(find_DebugInfo)(epoch, ips[i]);
        const HChar *function;
        if (!VG_(get_fnname)(epoch, ips[i], &function))
            function = "";
        if (i > 0 && (VG_(get_fnname_kind)(function) == Vg_FnNameBelowMain ||
                      VG_STREQ(function, "(below main)")))
            break;
        Addr address = ips[i] - (object ? VG_(DebugInfo_get_text_bias)(object) : 0);
        const HChar *path = object ? VG_(DebugInfo_get_filename)(object) : "";
        used += put_frame(payload + used, address, path, function);
    }
    log_event(CL_STACK, 0, stack, 0, payload, used);
}

static UInt number_of(const struct frames *frames, UInt generation)
{
    UWord hash = generation;
    for (UInt i = 0; i < frames->count; i++)
        hash =
            mix(mix(mix(hash, frames->ips[i]), frames->java[i].method), frames->java[i].bytecode);
    if (!numbers)
        numbers = VG_(HT_construct)("crashline.stacks");
    struct numbered_stack *known = VG_(HT_lookup)(numbers, hash);
    if (!known) {
        known = VG_(malloc)("crashline.stack", sizeof *known);
        known->hash = hash;
        known->stack = __atomic_add_fetch(&session->stack_count, 1, __ATOMIC_RELAXED);
        VG_(HT_add_node)(numbers, known);
        log_stack(known->stack, frames);
    }
    return known->stack;
}

static Bool is_still_valid(const struct cached_stack *entry)
{
    for (UInt i = 0; i < entry->callers; i++)
        if (*entry->returns[i].place != entry->returns[i].value)
            return False;
    return True;
}

/* Valgrind stops at once on a stack that it does not know, such as a goroutine's. */
static UInt walk(Addr ip, Addr sp, Addr *ips, Addr *sps, Addr *fps)
{
    UInt count = VG_(get_StackTrace)(self_tid, ips, FRAMES_MAX, sps, fps,
                                     (Word)(ip - VG_(get_IP)(self_tid)));
    const NSegment *segment = count > 1 ? NULL : VG_(am_find_nsegment)(sp);
    if (!segment || !segment->hasR)
        return count;
    struct unwind_start start = {.ip = ip, .sp = sp};
    VG_(get_shadow_regs_area)(self_tid, (UChar *)&start.bp, 0, GUEST(RBP), sizeof start.bp);
    return VG_(get_StackTrace_wrk)(self_tid, ips, FRAMES_MAX, sps, fps, &start, segment->end);
}

static UInt unwind(Addr ip, Addr sp, UInt generation, struct cached_stack **set)
{
    struct frames frames = {0};
    const Addr *ips = frames.ips;
    const Addr *sps = frames.sps;
    frames.count = walk(ip, sp, frames.ips, frames.sps, frames.fps);
    struct cached_stack fresh = {.ip = ip, .sp = sp, .generation = generation};
    for (UInt i = 1; i < frames.count; i++) {
        /* Past the program's entry point the unwinder only guesses. */
        if (!VG_(am_is_valid_for_client)(ips[i], 1, VKI_PROT_EXEC) ||
            !VG_(am_is_valid_for_client)(sps[i] - 8, 8, VKI_PROT_READ)) {
            frames.count = i;
            break;
        }
        fresh.returns[fresh.callers].place = (const Addr *)(sps[i] - 8);
        fresh.returns[fresh.callers++].value = ips[i] + 1;
    }
    Bool is_interpreted = False;
    for (UInt i = 0; i < frames.count; i++) {
        frames.java[i] = java_frame_at(ips[i], frames.fps[i]);
        is_interpreted |= frames.java[i].method != 0;
    }
    fresh.stack = number_of(&frames, generation);

    /* A signal frame keeps its return address elsewhere, and an interpreter has the same ones for
     * every method. So such stacks are not cached. */
    if (!is_interpreted && is_still_valid(&fresh)) {
        UInt way = 0;
        while (way < CACHE_WAYS && set[way])
            way++;
        if (way == CACHE_WAYS)
            way = evictions++ % CACHE_WAYS;
        else
            set[way] = VG_(malloc)("crashline.cached_stack", sizeof fresh);
        *set[way] = fresh;
    }
    return fresh.stack;
}

UInt stack_at(Addr ip)
{
    Addr sp = VG_(get_SP)(self_tid);
    UInt generation = VG_(debuginfo_generation)();
    struct cached_stack **set = cache[mix(ip, sp << 20) % CACHE_SETS];
    for (UInt way = 0; way < CACHE_WAYS && set[way]; way++) {
        const struct cached_stack *entry = set[way];
        if (entry->ip == ip && entry->sp == sp && entry->generation == generation &&
            is_still_valid(entry))
            return entry->stack;
    }
    return unwind(ip, sp, generation, set);
}

/* At a system call or a request, the guest is already past the instruction. */
UInt stack_here(void)
{
    return stack_at(VG_(get_IP)(self_tid) - 1);
}
