// SPDX-License-Identifier: GPL-2.0-or-later
#include "requests.h"

#include "log.h"
#include "mappings.h"
#include "ranges.h"
#include "side_files.h"
#include "stacks.h"

#include "pub_tool_hashtable.h"

enum request {
    REGISTER_MAPPING = 0x00,
    REGISTER_FILE = 0x01,
    REMOVE_MAPPING = 0x02,
    CHECK_MAPPING = 0x03,
    PRINT_MAPPINGS = 0x04,
    DO_FLUSH = 0x05,
    DO_FENCE = 0x06,
    WRITE_STATS = 0x08,
    SET_CLEAN = 0x11,
    START_TX = 0x12,
    START_TX_N = 0x13,
    END_TX = 0x14,
    END_TX_N = 0x15,
    ADD_TO_TX = 0x16,
    ADD_TO_TX_N = 0x17,
    REMOVE_FROM_TX = 0x18,
    REMOVE_FROM_TX_N = 0x19,
    ADD_THREAD_TO_TX_N = 0x1a,
    REMOVE_THREAD_FROM_TX_N = 0x1b,
    IGNORE_IN_TX = 0x1c,
};

enum { DONE, NO_SUCH_TRANSACTION, NOT_A_MEMBER };

/* Only what the answers need. The engine keeps the ranges. */
struct transaction {
    struct transaction *next; /* the first two fields are VgHashTable's */
    UWord id;
    UWord nesting;
    ULong owner;       /* the thread that began it without giving an id, or 0 */
    Bool has_thread[]; /* by ThreadId */
};

static VgHashTable *transactions;

static void annotate(UInt what, UInt stack, ULong offset, ULong bytes, UWord id)
{
    ULong payload[] = {bytes, id};
    log_event(CL_ANNOTATION, what, stack, offset, payload, sizeof payload);
}

static void annotate_range(UInt what, Addr start, SizeT bytes, UWord id)
{
    const struct mapping *m;
    Addr stop = start + bytes < start ? ~(Addr)0 : start + bytes;
    FOR_EACH_MAPPED_PART (m, at, part_end, start, stop) {
        if (m->shared) {
            UInt stack = stack_here();
            annotate(what, stack, logged_offset(m, at), part_end - at, id);
        }
    }
}

static struct transaction *find_transaction(UWord id)
{
    if (!transactions)
        transactions = VG_(HT_construct)("crashline.transactions");
    return VG_(HT_lookup)(transactions, id);
}

/* The id is Valgrind's number for the thread, which is reused. A thread that has ended may have
 * left its transaction open, and the next one must not join that. */
static UWord own_transaction_id(void)
{
    for (UWord id = self_tid;; id += VG_N_THREADS) {
        const struct transaction *tx = find_transaction(id);
        if (!tx || tx->owner == 0 || tx->owner == log_thread_id())
            return id;
    }
}

static UWord begin_transaction(UWord id, ULong owner)
{
    struct transaction *tx = find_transaction(id);
    if (!tx) {
        tx = VG_(calloc)("crashline.transaction", 1, sizeof *tx + VG_N_THREADS * sizeof(Bool));
        tx->id = id;
        tx->owner = owner;
        VG_(HT_add_node)(transactions, tx);
    }
    tx->nesting++;
    tx->has_thread[self_tid] = True;
    annotate(CL_TX_BEGIN, stack_here(), 0, 0, id);
    return DONE;
}

static UWord end_transaction(UWord id)
{
    struct transaction *tx = find_transaction(id);
    if (!tx)
        return NO_SUCH_TRANSACTION;
    annotate(CL_TX_END, 0, 0, 0, id);
    if (--tx->nesting == 0)
        VG_(free)(VG_(HT_remove)(transactions, id));
    return DONE;
}

/* `range` is an address and a length; the requests about threads have none. */
static UWord change_transaction(UInt what, UWord id, const UWord *range)
{
    struct transaction *tx = find_transaction(id);
    if (!tx)
        return NO_SUCH_TRANSACTION;
    if (what != CL_TX_JOIN && !tx->has_thread[self_tid])
        return NOT_A_MEMBER;
    tx->has_thread[self_tid] = what != CL_TX_LEAVE;
    if (range)
        annotate_range(what, range[0], range[1], id);
    else
        annotate(what, 0, 0, 0, id);
    return DONE;
}

static UWord register_file(UWord fd, Addr start, SizeT bytes, ULong offset)
{
    HChar path[CL_PATH_BYTES];
    if (!path_of_fd((Int)fd, path))
        return 1;
    /* libpmem2 claims offset 0 wherever it maps. */
    const NSegment *segment = VG_(am_find_nsegment)(start);
    if (segment && segment->kind == SkFileC)
        offset = segment->offset + (start - segment->start);
    log_text(CL_LOG_RECORD, "REGISTER_FILE;%s;0x%lx;0x%lx;0x%llx", path, start, bytes, offset);
    return 0;
}

static void claim_flush(Addr start, SizeT bytes)
{
    if (mapping_within(start, start + bytes < start ? ~(Addr)0 : start + bytes)) {
        annotate_range(CL_CLAIMED_FLUSH, start, bytes, 0);
    } else if (bytes > 0) {
        UInt stack = stack_here();
        ULong offset = logged_stray_offset(start);
        annotate(CL_CLAIMED_FLUSH, stack, offset, min_of(bytes, CL_SPAN_BYTES - offset), 0);
    }
}

/* These mean something to `crashline pmemcheck` alone, and never reach a trace. */
static void answer_for_report(UWord request, const UWord *args)
{
    if (request == PRINT_MAPPINGS)
        ranges_print();
    else if (request == DO_FLUSH)
        claim_flush(args[0], args[1]);
    else if (request == DO_FENCE)
        annotate(CL_CLAIMED_FENCE, 0, 0, 0, 0);
    else if (request == WRITE_STATS)
        log_event(CL_REPORT_NOW, 0, 0, 0, NULL, 0);
}

UWord answer_pmemcheck(UWord request, const UWord *args)
{
    switch (request) {
    case REGISTER_MAPPING:
        ranges_register(args[0], args[1]);
        annotate_range(CL_REGISTERED, args[0], args[1], 0);
        return 0;
    case REGISTER_FILE:
        return register_file(args[0], args[1], args[2], args[3]);
    case REMOVE_MAPPING:
        ranges_withdraw(args[0], args[1]);
        return 0;
    case CHECK_MAPPING: /* PMDK annotates once a range that it registered is reported back */
        return ranges_check(args[0], args[1]);
    case SET_CLEAN:
    case IGNORE_IN_TX:
        annotate_range(request == SET_CLEAN ? CL_SET_CLEAN : CL_TX_IGNORE, args[0], args[1], 0);
        return 0;
    case START_TX:
        return begin_transaction(own_transaction_id(), log_thread_id());
    case START_TX_N:
        return begin_transaction(args[0], 0);
    case END_TX:
    case END_TX_N:
        return end_transaction(request == END_TX ? own_transaction_id() : args[0]);
    case ADD_TO_TX:
    case REMOVE_FROM_TX:
        return change_transaction(request == ADD_TO_TX ? CL_TX_ADD : CL_TX_REMOVE,
                                  own_transaction_id(), args);
    case ADD_TO_TX_N:
    case REMOVE_FROM_TX_N:
        return change_transaction(request == ADD_TO_TX_N ? CL_TX_ADD : CL_TX_REMOVE, args[0],
                                  args + 1);
    case ADD_THREAD_TO_TX_N:
    case REMOVE_THREAD_FROM_TX_N:
        return change_transaction(request == ADD_THREAD_TO_TX_N ? CL_TX_JOIN : CL_TX_LEAVE, args[0],
                                  NULL);
    default:
        if (follows_registrations())
            answer_for_report(request, args);
        return 0;
    }
}
