// SPDX-License-Identifier: GPL-2.0-or-later
/* Unwinding costs several times what logging a store does. So a stack is cached together with
 * the places of its return addresses: at the same instruction and stack pointer, with the same
 * values in those places, it is the same stack.
 */
#include "stacks.h"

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

static void log_stack(UInt stack, const Addr *ips, UInt count)
{
    static HChar payload[CL_PAYLOAD_MAX_BYTES];
    DiEpoch epoch = VG_(current_DiEpoch)();
    SizeT used = 0;
    for (UInt i = 0; i < count && used + 8 + CL_PATH_BYTES + NAME_MAX_BYTES <= sizeof payload;
         i++) {
        const DebugInfo *object = VG_(find_DebugInfo)(epoch, ips[i]);
        const HChar *function;
        if (!VG_(get_fnname)(epoch, ips[i], &function))
            function = "";
        if (i > 0 && (VG_(get_fnname_kind)(function) == Vg_FnNameBelowMain ||
                      VG_STREQ(function, "(below main)")))
            break;
        Addr address = ips[i] - (object ? VG_(DebugInfo_get_text_bias)(object) : 0);
        VG_(memcpy)(payload + used, &address, 8);
        used += 8;
        used += put_text(payload + used, object ? VG_(DebugInfo_get_filename)(object) : "",
                         CL_PATH_BYTES);
        used += put_text(payload + used, function, NAME_MAX_BYTES);
    }
    log_event(CL_STACK, 0, stack, 0, payload, used);
}

static UInt number_of(const Addr *ips, UInt count, UInt generation)
{
    UWord hash = generation;
    for (UInt i = 0; i < count; i++)
        hash = mix(hash, ips[i]);
    if (!numbers)
        numbers = VG_(HT_construct)("crashline.stacks");
    struct numbered_stack *known = VG_(HT_lookup)(numbers, hash);
    if (!known) {
        known = VG_(malloc)("crashline.stack", sizeof *known);
        known->hash = hash;
        known->stack = __atomic_add_fetch(&session->stack_count, 1, __ATOMIC_RELAXED);
        VG_(HT_add_node)(numbers, known);
        log_stack(known->stack, ips, count);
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

static UInt unwind(Addr ip, Addr sp, UInt generation, struct cached_stack **set)
{
    Addr ips[FRAMES_MAX];
    Addr sps[FRAMES_MAX];
    UInt count = VG_(get_StackTrace)(self_tid, ips, FRAMES_MAX, sps, NULL,
                                     (Word)(ip - VG_(get_IP)(self_tid)));
    struct cached_stack fresh = {.ip = ip, .sp = sp, .generation = generation};
    for (UInt i = 1; i < count; i++) {
        /* Past the program's entry point the unwinder only guesses. */
        if (!VG_(am_is_valid_for_client)(ips[i], 1, VKI_PROT_EXEC) ||
            !VG_(am_is_valid_for_client)(sps[i] - 8, 8, VKI_PROT_READ)) {
            count = i;
            break;
        }
        fresh.returns[fresh.callers].place = (const Addr *)(sps[i] - 8);
        fresh.returns[fresh.callers++].value = ips[i] + 1;
    }
    fresh.stack = number_of(ips, count, generation);

    /* A signal frame keeps its return address elsewhere, so such a stack is not cached. */
    if (is_still_valid(&fresh)) {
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
