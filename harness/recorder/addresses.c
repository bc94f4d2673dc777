// SPDX-License-Identifier: GPL-2.0-or-later
/* Under Valgrind a program's addresses are small, and any number may equal one by chance. So a word
 * of a store counts only while every value that the same stack has put there is an address or 0.
 */
#include "addresses.h"

#include "log.h"
#include "mappings.h"

enum {
    WORDS_MAX = 4,          /* of the widest store that Valgrind runs */
    HEAP_START = 0x4000000, /* below it lies only the program's own file */
};

/* A bit for each word of the stores of one stack. */
static struct evidence {
    UChar held_address, held_number;
} *by_stack;
static UInt stacks;

static struct evidence *evidence_for(UInt stack)
{
    if (stack >= stacks) {
        UInt more = stack + 1;
        by_stack =
            VG_(realloc)("crashline.addresses", by_stack, (stacks + more) * sizeof *by_stack);
        VG_(memset)(by_stack + stacks, 0, more * sizeof *by_stack);
        stacks += more;
    }
    return &by_stack[stack];
}

static Bool is_function_or_variable(Addr address)
{
    DiEpoch epoch = VG_(current_DiEpoch)();
    const HChar *name;
    PtrdiffT offset;
    Bool is_table_of_functions = address % sizeof(Addr) == 0 &&
                                 VG_(get_fnname_if_entry)(epoch, *(const Addr *)address, &name);
    return is_table_of_functions || VG_(get_fnname_if_entry)(epoch, address, &name) ||
           (VG_(get_datasym_and_offset)(epoch, address, &name, &offset) && offset == 0);
}

static Bool is_address(UWord value, UInt pool)
{
    Bool may_be_size = value % CL_PAGE_BYTES == 0;
    Bool may_be_offset = value < HEAP_START && value < session->pools[pool].bytes;
    return is_readable(value, 1) && !may_be_size &&
           (!may_be_offset || is_function_or_variable(value));
}

void addresses_after_store(UInt stack, UInt pool, ULong offset, Addr stored, SizeT bytes)
{
    if (bytes % sizeof(UWord) != 0 || bytes > WORDS_MAX * sizeof(UWord))
        return;
    struct evidence *evidence = evidence_for(stack);
    for (UInt word = 0; word < bytes / sizeof(UWord); word++) {
        UInt bit = 1U << word;
        if (evidence->held_number & bit)
            continue;
        UWord value;
        __builtin_memcpy(&value, (const UWord *)stored + word, sizeof value);
        if (value == 0)
            continue;
        ULong place = offset + word * sizeof value;
        if (mapping_within(value, value + 1)) {
            if (!(evidence->held_address & bit))
                log_event(CL_REMARK, CL_REMARK_POOL_ADDRESS, stack, place, NULL, 0);
            evidence->held_address |= bit;
        } else if (is_address(value, pool)) {
            evidence->held_address |= bit;
            log_event(CL_REMARK, CL_REMARK_ADDRESS, stack, place, NULL, 0);
        } else {
            evidence->held_number |= bit;
            if (evidence->held_address == bit)
                log_event(CL_REMARK, CL_REMARK_NO_ADDRESS, stack, 0, NULL, 0);
            evidence->held_address &= ~bit;
        }
    }
}
