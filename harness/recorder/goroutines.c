// SPDX-License-Identifier: GPL-2.0-or-later
/* Go's calling convention keeps the running goroutine's descriptor in R14, and the descriptor
 * begins with the bounds of its stack. A frame keeps its distance from the top when that stack is
 * moved.
 */
#include "goroutines.h"

#include "log.h"
#include "stacks.h"

enum {
    OPERATIONS_MAX = 4096,
    SMALLEST_STACK_BYTES = 2048,
    FIRST_THREAD_ID = 1 << 30, /* above all of the kernel's */
};

struct goroutine {
    Addr stack_start, stack_end;
};

static struct operation {
    const struct goroutine *goroutine; /* NULL in a free slot */
    SizeT depth_bytes;                 /* of the stack pointer on entry */
} operations[OPERATIONS_MAX];
static UInt slots_used;

UWord goroutine_operations;

static Bool runs_at(const struct goroutine *goroutine, Addr sp)
{
    return goroutine->stack_start <= sp && sp < goroutine->stack_end;
}

static struct operation *operation_at(Addr sp)
{
    for (UInt slot = 0; slot < slots_used; slot++)
        if (operations[slot].goroutine && runs_at(operations[slot].goroutine, sp))
            return &operations[slot];
    return NULL;
}

static const struct goroutine *running_goroutine(Addr sp)
{
    const struct goroutine *goroutine = NULL;
    VG_(get_shadow_regs_area)(self_tid, (UChar *)&goroutine, 0, GUEST(R14), sizeof(Addr));
    if (!is_readable((Addr)goroutine, sizeof *goroutine) || !runs_at(goroutine, sp))
        return NULL;
    SizeT bytes = goroutine->stack_end - goroutine->stack_start;
    return bytes >= SMALLEST_STACK_BYTES && (bytes & (bytes - 1)) == 0 ? goroutine : NULL;
}

Bool goroutine_enters_operation(const HChar *name, Addr sp, Addr ip)
{
    /* It is a nested call, or the same one beginning again on a larger stack. */
    if (operation_at(sp))
        return True;
    const struct goroutine *goroutine = running_goroutine(sp);
    if (!goroutine)
        return False;
    UInt slot = 0;
    while (slot < slots_used && operations[slot].goroutine)
        slot++;
    if (slot == OPERATIONS_MAX) {
        refuse("more than 4,096 goroutines are within an --op-function at once. Use fewer");
        return True;
    }
    slots_used = max_of(slots_used, slot + 1);
    operations[slot] = (struct operation){goroutine, goroutine->stack_end - sp};
    goroutine_operations++;
    log_event(CL_MARKER, CL_MARK_BEGIN, stack_at(ip), 0, name, VG_(strlen)(name));
    return True;
}

void goroutine_may_have_returned(Addr sp, Addr ip)
{
    struct operation *operation = operation_at(sp);
    if (!operation || operation->goroutine->stack_end - sp >= operation->depth_bytes)
        return;
    log_event(CL_MARKER, CL_MARK_END, stack_at(ip - 1), 0, NULL, 0);
    operation->goroutine = NULL;
    goroutine_operations--;
}

UInt goroutine_thread_id(void)
{
    const struct operation *operation =
        goroutine_operations ? operation_at(VG_(get_SP)(self_tid)) : NULL;
    return operation ? FIRST_THREAD_ID + (UInt)(operation - operations) : 0;
}
