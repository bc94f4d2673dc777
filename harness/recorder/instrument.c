// SPDX-License-Identifier: GPL-2.0-or-later
#include "instrument.h"

#include "code_path.h"
#include "deaths.h"
#include "decode.h"
#include "goroutines.h"
#include "holes.h"
#include "mappings.h"
#include "markers.h"
#include "overlaps.h"
#include "placement.h"
#include "reads.h"
#include "schedule.h"
#include "stores.h"
#include "translation_cache.h"
#include "valgrind.h"
#include "written_pages.h"

/* The block being built, and the guest instruction that it has reached. */
struct builder {
    IRSB *out;
    Bool records;
    Addr block_start;
    Addr ip;
    struct instruction instruction;
    UInt store_flags;
    IRExpr *asks_for_features; /* at a cpuid: whether it is leaf 7, subleaf 0 */
};

enum { CPUID_CLFLUSHOPT_AND_CLWB = 3 << 23 };

static IRExpr *constant(ULong value)
{
    return IRExpr_Const(IRConst_U64(value));
}

static IRExpr *bind(struct builder *b, IRExpr *value)
{
    IRTemp temporary = newIRTemp(b->out->tyenv, typeOfIRExpr(b->out->tyenv, value));
    addStmtToIRSB(b->out, IRStmt_WrTmp(temporary, value));
    return IRExpr_RdTmp(temporary);
}

static IRExpr *unary(struct builder *b, IROp op, IRExpr *value)
{
    return bind(b, IRExpr_Unop(op, value));
}

static IRExpr *binary(struct builder *b, IROp op, IRExpr *left, IRExpr *right)
{
    return bind(b, IRExpr_Binop(op, left, right));
}

static IRExpr *guest_register(struct builder *b, Int offset)
{
    return bind(b, IRExpr_Get(offset, Ity_I64));
}

static IRExpr *tool_word(struct builder *b, const UWord *variable)
{
    return bind(b, IRExpr_Load(Iend_LE, Ity_I64, constant((Addr)variable)));
}

static IRExpr *is_set(struct builder *b, const UWord *variable)
{
    return binary(b, Iop_CmpNE64, tool_word(b, variable), constant(0));
}

/* `second` may be NULL. */
static IRExpr *both(struct builder *b, IRExpr *first, IRExpr *second)
{
    return second ? binary(b, Iop_And1, first, second) : first;
}

static IRExpr *lies_in(struct builder *b, IRExpr *address, const Addr *start, const SizeT *bytes)
{
    IRExpr *distance = binary(b, Iop_Sub64, address, tool_word(b, start));
    return binary(b, Iop_CmpLT64U, distance, tool_word(b, bytes));
}

static IRExpr *may_be_in_pool(struct builder *b, IRExpr *address, IRExpr *guard)
{
    return both(b, lies_in(b, address, &mapped_start, &mapped_bytes), guard);
}

static IRDirty *call(struct builder *b, IRExpr *guard, const HChar *name, void *helper,
                     IRExpr **args)
{
    IRDirty *dirty = unsafeIRDirty_0_N(0, name, VG_(fnptr_to_fnentry)(helper), args);
    if (guard)
        dirty->guard = guard;
    /* Stacks are unwound from these, and VEX would keep a newer value in a host register. */
    const Int unwinding[] = {GUEST(RSP), GUEST(RBP)};
    for (dirty->nFxState = 0; dirty->nFxState < 2; dirty->nFxState++) {
        VG_(memset)(&dirty->fxState[dirty->nFxState], 0, sizeof dirty->fxState[0]);
        dirty->fxState[dirty->nFxState].fx = Ifx_Read;
        dirty->fxState[dirty->nFxState].offset = unwinding[dirty->nFxState];
        dirty->fxState[dirty->nFxState].size = 8;
    }
    addStmtToIRSB(b->out, IRStmt_Dirty(dirty));
    return dirty;
}

#define CALL(b, guard, helper, args) call(b, guard, #helper, helper, args)

static UInt bytes_of(const struct builder *b, const IRExpr *value)
{
    return sizeofIRType(typeOfIRExpr(b->out->tyenv, value));
}

typedef void load_handler(struct builder *b, IRExpr *address, UInt bytes, IRExpr *guard);

static void track_load(struct builder *b, IRExpr *address, UInt bytes, IRExpr *guard)
{
    IRExpr *near = binary(b, Iop_Or1, may_be_in_pool(b, address, NULL),
                          lies_in(b, address, &block_counts_start, &block_counts_bytes));
    CALL(b, both(b, near, guard), reads_load, mkIRExprVec_2(address, constant(bytes)));
}

static void record_load(struct builder *b, IRExpr *address, UInt bytes, IRExpr *guard)
{
    IRExpr *wanted = both(b, is_set(b, &session->overlaps.logs_loads), guard);
    IRDirty *helper = CALL(b, may_be_in_pool(b, address, wanted), overlaps_after_load,
                           mkIRExprVec_2(address, constant(bytes)));
    /* This keeps VEX from moving the load past the call. */
    helper->mFx = Ifx_Modify;
    helper->mAddr = address;
    helper->mSize = (Int)bytes;
}

static void watch_load(struct builder *b, IRExpr *address, UInt bytes, IRExpr *guard)
{
    CALL(b, may_be_in_pool(b, address, guard), deaths_note_load,
         mkIRExprVec_2(address, constant(bytes)));
}

static IRExpr *differs(struct builder *b, IRTemp old, IRExpr *expected)
{
    UInt bytes = bytes_of(b, expected);
    IROp op = Iop_CasCmpNE64;
    if (bytes < 8)
        op = bytes == 4 ? Iop_CasCmpNE32 : Iop_CasCmpNE8 + (bytes == 2);
    return binary(b, op, IRExpr_RdTmp(old), expected);
}

static IRExpr *swap_succeeded(struct builder *b, const IRCAS *cas)
{
    IRExpr *failed = differs(b, cas->oldLo, cas->expdLo);
    if (cas->dataHi)
        failed = binary(b, Iop_Or1, failed, differs(b, cas->oldHi, cas->expdHi));
    return unary(b, Iop_1Uto64, unary(b, Iop_Not1, failed));
}

static void add_store(struct builder *b, IRStmt *statement, IRExpr *address, UInt bytes,
                      IRExpr *guard)
{
    IRExpr *near = may_be_in_pool(b, address, guard);
    IRExpr *ip = constant(b->ip);
    if (b->records) {
        ULong described = bytes | (ULong)b->store_flags << STORE_FLAGS_SHIFT;
        CALL(b, near, store_before, mkIRExprVec_3(address, constant(described), ip));
    }
    addStmtToIRSB(b->out, statement);
    /* A swap has read these bytes already, and a dirty helper may skip some that it declares. */
    if (tracking && (statement->tag == Ist_Store || statement->tag == Ist_StoreG))
        CALL(b, near, reads_store, mkIRExprVec_2(address, constant(bytes)));
    else if (tracking)
        CALL(b, near, written_pages_note, mkIRExprVec_2(address, constant(bytes)));
    if (!b->records)
        return;

    /* P6: the fence comes before the instruction's own store, but not if that faulted. */
    if (b->instruction.locked)
        CALL(b, is_set(b, &self.awaits_fence), fence, mkIRExprVec_2(constant(CL_LOCKED), ip));
    if (b->instruction.kind == INSTRUCTION_BYTE_MASKED) {
        IRExpr *mask = constant(b->instruction.mask_register);
        CALL(b, near, store_masked, mkIRExprVec_4(address, mask, constant(bytes), ip));
    } else {
        Bool swaps = statement->tag == Ist_CAS;
        IRExpr *stored = swaps ? swap_succeeded(b, statement->Ist.CAS.details) : constant(1);
        CALL(b, near, store_after, mkIRExprVec_1(stored));
    }
}

static Bool writes_memory(const IRStmt *statement)
{
    if (statement->tag == Ist_Dirty)
        return statement->Ist.Dirty.details->mFx == Ifx_Write ||
               statement->Ist.Dirty.details->mFx == Ifx_Modify;
    return statement->tag == Ist_Store || statement->tag == Ist_StoreG || statement->tag == Ist_CAS;
}

static void end_instruction(struct builder *b)
{
    if (b->asks_for_features) {
        IRExpr *features = guest_register(b, GUEST(RBX));
        IRExpr *more = binary(b, Iop_Or64, features, constant(CPUID_CLFLUSHOPT_AND_CLWB));
        IRExpr *answer = bind(b, IRExpr_ITE(b->asks_for_features, more, features));
        addStmtToIRSB(b->out, IRStmt_Put(GUEST(RBX), answer));
        b->asks_for_features = NULL;
    }
    if (b->records && (b->store_flags & STORE_PIECEWISE)) {
        IRExpr *last = NULL;
        if (b->instruction.kind == INSTRUCTION_REP_STORE)
            last = binary(b, Iop_CmpEQ64, guest_register(b, GUEST(RCX)), constant(0));
        CALL(b, both(b, is_set(b, &self.store_open), last), store_finish, mkIRExprVec_0());
    }
}

/* Leaves the block before this instruction if the helper returns 1. One that is not called gives
 * 0x555...5. */
static void stop_if(struct builder *b, IRDirty *helper)
{
    helper->tmp = newIRTemp(b->out->tyenv, Ity_I64);
    IRExpr *stops = binary(b, Iop_CmpEQ64, IRExpr_RdTmp(helper->tmp), constant(1));
    addStmtToIRSB(b->out, IRStmt_Exit(stops, Ijk_Yield, IRConst_U64(b->ip), GUEST(RIP)));
}

static void set_blocks_left(struct builder *b, IRExpr *value)
{
    addStmtToIRSB(b->out, IRStmt_Store(Iend_LE, constant((Addr)&schedule_blocks_left), value));
}

/* A thread may lose its turn before each instruction that makes stores durable or synchronises. */
static void add_switches(struct builder *b, const IRSB *in, Bool is_first, Bool is_last)
{
    if (is_first) {
        IRExpr *left =
            binary(b, Iop_Sub64, tool_word(b, (UWord *)&schedule_blocks_left), constant(1));
        set_blocks_left(b, left);
        IRExpr *is_spent = binary(b, Iop_CmpLT64S, left, constant(0));
        stop_if(b, CALL(b, is_spent, schedule_slice_ends, mkIRExprVec_0()));
    }
    Bool is_syscall = is_last && in->jumpkind == Ijk_Sys_syscall;
    if (is_syscall || b->instruction.locked || b->instruction.kind == INSTRUCTION_FLUSH ||
        b->instruction.kind == INSTRUCTION_FENCE)
        stop_if(b, CALL(b, NULL, schedule_point, mkIRExprVec_1(constant(is_syscall))));
    if (is_last && in->jumpkind == Ijk_Yield) /* pause */
        set_blocks_left(b, constant(0));
}

static void begin_instruction(struct builder *b, const IRSB *in, Int mark)
{
    Bool is_first = b->ip == 0;
    b->ip = in->stmts[mark]->Ist.IMark.addr;
    b->instruction = decode(b->ip);
    enum instruction_kind kind = b->instruction.kind;

    UInt stores = 0;
    Int end = mark + 1;
    for (; end < in->stmts_used && in->stmts[end]->tag != Ist_IMark; end++)
        stores += writes_memory(in->stmts[end]);
    if (tracking && is_first)
        addStmtToIRSB(b->out, IRStmt_Store(Iend_LE, constant((Addr)code_path_mark(b->ip)),
                                           IRExpr_Const(IRConst_U8(1))));
    if (is_scheduled())
        add_switches(b, in, is_first, end == in->stmts_used);
    b->store_flags = b->instruction.locked ? CL_STORE_ATOMIC : 0;
    if (kind == INSTRUCTION_NON_TEMPORAL || kind == INSTRUCTION_BYTE_MASKED)
        b->store_flags |= CL_STORE_NON_TEMPORAL;
    if (stores > 1 || kind == INSTRUCTION_REP_STORE || kind == INSTRUCTION_BYTE_MASKED)
        b->store_flags |= STORE_PIECEWISE;

    /* A function is entered by a call or a jump, and either starts a block. */
    Int function = b->ip == b->block_start ? op_function_at(b->ip) : -1;
    if (function >= 0)
        CALL(b, NULL, op_function_enter,
             mkIRExprVec_3(constant(function), guest_register(b, GUEST(RSP)), constant(b->ip)));
}

static void add_cpuid_question(struct builder *b)
{
    IRExpr *leaf = binary(b, Iop_Xor64, guest_register(b, GUEST(RAX)), constant(7));
    IRExpr *rest = binary(b, Iop_Or64, leaf, guest_register(b, GUEST(RCX)));
    b->asks_for_features =
        binary(b, Iop_CmpEQ32, unary(b, Iop_64to32, rest), IRExpr_Const(IRConst_U32(0)));
}

static void for_load_of(struct builder *b, const IRStmt *statement, load_handler *add_load)
{
    if (statement->tag == Ist_WrTmp && statement->Ist.WrTmp.data->tag == Iex_Load) {
        const IRExpr *load = statement->Ist.WrTmp.data;
        add_load(b, load->Iex.Load.addr, sizeofIRType(load->Iex.Load.ty), NULL);
    } else if (statement->tag == Ist_LoadG) {
        const IRLoadG *load = statement->Ist.LoadG.details;
        IRType widened;
        IRType loaded;
        typeOfIRLoadGOp(load->cvt, &widened, &loaded);
        add_load(b, load->addr, sizeofIRType(loaded), load->guard);
    } else if (statement->tag == Ist_CAS) {
        const IRCAS *cas = statement->Ist.CAS.details;
        add_load(b, cas->addr, bytes_of(b, cas->dataLo) * (cas->dataHi ? 2 : 1), NULL);
    } else if (statement->tag == Ist_Dirty) {
        const IRDirty *dirty = statement->Ist.Dirty.details;
        if (dirty->mFx == Ifx_Read || dirty->mFx == Ifx_Modify)
            add_load(b, dirty->mAddr, dirty->mSize, dirty->guard);
    }
}

static void add_statement(struct builder *b, IRStmt *statement)
{
    if (tracking)
        for_load_of(b, statement, track_load);
    if (statement->tag == Ist_Store) {
        add_store(b, statement, statement->Ist.Store.addr, bytes_of(b, statement->Ist.Store.data),
                  NULL);
    } else if (statement->tag == Ist_StoreG) {
        const IRStoreG *store = statement->Ist.StoreG.details;
        add_store(b, statement, store->addr, bytes_of(b, store->data), store->guard);
    } else if (statement->tag == Ist_CAS) {
        const IRCAS *cas = statement->Ist.CAS.details;
        add_store(b, statement, cas->addr, bytes_of(b, cas->dataLo) * (cas->dataHi ? 2 : 1), NULL);
    } else if (writes_memory(statement)) {
        const IRDirty *dirty = statement->Ist.Dirty.details;
        add_store(b, statement, dirty->mAddr, dirty->mSize, dirty->guard);
    } else {
        if (statement->tag == Ist_Dirty && b->instruction.kind == INSTRUCTION_CPUID)
            add_cpuid_question(b);
        addStmtToIRSB(b->out, statement);
        if (statement->tag == Ist_MBE && b->instruction.kind == INSTRUCTION_FENCE && b->records)
            CALL(b, NULL, fence, mkIRExprVec_2(constant(b->instruction.variant), constant(b->ip)));
    }
    if (watches_oracle())
        for_load_of(b, statement, watch_load);
    if (overlaps_need_loads)
        for_load_of(b, statement, record_load);
}

static IRExpr *address_of(struct builder *b, const struct memory_operand *operand)
{
    IRExpr *address = constant(operand->displacement);
    if (operand->base != NO_REGISTER)
        address = binary(b, Iop_Add64, address, guest_register(b, operand->base));
    if (operand->index != NO_REGISTER) {
        IRExpr *scale = IRExpr_Const(IRConst_U8(operand->scale));
        IRExpr *scaled = binary(b, Iop_Shl64, guest_register(b, operand->index), scale);
        address = binary(b, Iop_Add64, address, scaled);
    }
    if (operand->is_32_bit)
        address = binary(b, Iop_And64, address, constant(0xffffffff));
    if (operand->segment != NO_REGISTER)
        address = binary(b, Iop_Add64, address, guest_register(b, operand->segment));
    return address;
}

static void undecodable(Addr ip)
{
    const UChar *code = (const UChar *)ip;
    const HChar *function;
    if (!VG_(get_fnname)(VG_(current_DiEpoch)(), ip, &function))
        function = "an unnamed function";
    const HChar *extension = extension_of(ip);
    if (extension)
        refuse("Valgrind could not decode an instruction in %s: it does not know %s. Build without "
               "-march=native and the option that enables it, or have the program ask CPUID first",
               function, extension);
    else
        refuse("Valgrind could not decode the instruction that begins %02x %02x in %s. Build "
               "without -march=native",
               code[0], code[1], function);
}

/* Skips a RUNNING_ON_VALGRIND request, which then gives 0, so that a checker does the same under
 * the tool as it does natively. */
static void hide_valgrind(struct builder *b)
{
    enum { REQUEST_BYTES = 19 };
    IRExpr *request = bind(b, IRExpr_Load(Iend_LE, Ity_I64, guest_register(b, GUEST(RAX))));
    IRExpr *asks = binary(b, Iop_CmpEQ64, request, constant(VG_USERREQ__RUNNING_ON_VALGRIND));
    addStmtToIRSB(b->out,
                  IRStmt_Exit(asks, Ijk_Boring, IRConst_U64(b->ip + REQUEST_BYTES), GUEST(RIP)));
}

/* Valgrind ends a block at each flush: at clflush to discard translations, at the other two because
 * it cannot decode them. We take over all three. */
static void end_block(struct builder *b)
{
    IRSB *out = b->out;
    if (b->instruction.kind == INSTRUCTION_FLUSH) {
        if (b->records) {
            IRExpr *address = address_of(b, &b->instruction.operand);
            /* A workload's flush of any other memory is reported. */
            CALL(b, tracking ? may_be_in_pool(b, address, NULL) : NULL, flush_line,
                 mkIRExprVec_3(address, constant(b->instruction.variant), constant(b->ip)));
        }
        out->jumpkind = Ijk_Boring;
        out->next = constant(b->ip + b->instruction.bytes);
    } else if (out->jumpkind == Ijk_NoDecode && b->instruction.kind != INSTRUCTION_TRAP) {
        CALL(b, NULL, undecodable, mkIRExprVec_1(constant(b->ip)));
    } else if (out->jumpkind == Ijk_ClientReq && tracking) {
        hide_valgrind(b);
    } else if (out->jumpkind == Ijk_Sys_syscall) {
        IRExpr *maps = binary(b, Iop_CmpEQ64, guest_register(b, GUEST(RAX)), constant(__NR_mmap));
        CALL(b, maps, placement_before_mmap, mkIRExprVec_0());
    } else if (session->op_function_count && out->next->tag != Iex_Const) {
        IRExpr *sp = guest_register(b, GUEST(RSP));
        CALL(b, binary(b, Iop_CmpLT64U, tool_word(b, &self.op_frame), sp), op_function_leave,
             mkIRExprVec_2(sp, out->next));
        CALL(b, binary(b, Iop_CmpNE64, tool_word(b, &goroutine_operations), constant(0)),
             goroutine_may_have_returned, mkIRExprVec_2(sp, out->next));
    }
}

IRSB *instrument(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
                 const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word,
                 IRType host_word)
{
    translation_cache_note_translation(closure->nraddr);
    struct builder b = {.out = deepCopyIRSBExceptStmts(in),
                        .records = (session->mode & CL_MODE_RECORD) != 0,
                        .block_start = closure->readdr};
    for (Int i = 0; i < in->stmts_used; i++) {
        IRStmt *statement = in->stmts[i];
        if (statement->tag == Ist_IMark) {
            end_instruction(&b);
            addStmtToIRSB(b.out, statement);
            begin_instruction(&b, in, i);
        } else if (b.ip) {
            add_statement(&b, statement);
        } else {
            addStmtToIRSB(b.out, statement); /* Valgrind's own preamble */
        }
    }
    end_instruction(&b);
    end_block(&b);
    return b.out;
}
