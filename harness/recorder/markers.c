// SPDX-License-Identifier: GPL-2.0-or-later
#include "markers.h"

#include "crashline.h"
#include "goroutines.h"
#include "log.h"
#include "protocol.h"
#include "reads.h"
#include "requests.h"
#include "stacks.h"
#include "translation_cache.h"

#include "pub_tool_clreq.h"
#include "pub_tool_vkiscnums.h"

enum {
    PMDK_FIRST_REQUEST = 0x50430000,
    PMDK_EMIT_LOG = 0x5043001e,
    PMDK_LAST_REQUEST = 0x5043001f,
    MARKER_MAX_BYTES = 256,
};

static UInt open_operations; /* in all threads of this process */
static Bool has_called_exit_group, last_call_was_exit;

/* `request` has the words of crashline_mark, or is NULL for a mark with no integers. */
static void log_mark(UInt kind, UInt flags, const HChar *name, const UWord *request, UInt stack)
{
    HChar payload[CL_OP_FUNCTION_BYTES + sizeof(UWord[CRASHLINE_INTEGERS_MAX])];
    SizeT bytes = VG_(strlen)(name);
    VG_(strcpy)(payload, name);
    if (request && request[2] > 0) {
        SizeT integer_bytes = min_of(request[2], CRASHLINE_INTEGERS_MAX) * sizeof(UWord);
        VG_(memcpy)(payload + bytes + 1, request + 3, integer_bytes);
        bytes += 1 + integer_bytes;
    }
    log_event(kind, flags, stack, 0, payload, bytes);
}

static void begin_operation(const HChar *name, const UWord *request, UInt stack)
{
    if (self.op_depth++ > 0)
        return;
    open_operations++;
    log_mark(CL_MARKER, CL_MARK_BEGIN, name, request, stack);
}

static void end_operation(const UWord *request, UInt stack)
{
    if (self.op_depth == 0) {
        refuse("the workload ended an operation that it had not begun. Pair each "
               "CRASHLINE_OP_END with a CRASHLINE_OP_BEGIN in the same thread");
    } else if (--self.op_depth == 0) {
        open_operations--;
        log_mark(CL_MARKER, CL_MARK_END, "", request, stack);
    }
}

void markers_before_syscall(UInt number)
{
    has_called_exit_group |= number == __NR_exit_group;
    last_call_was_exit = number == __NR_exit;
    Bool ends_program =
        number == __NR_exit_group || number == __NR_execve || number == __NR_execveat;
    if (ends_program && open_operations > 0)
        log_event(CL_LEFT_OPEN, CL_BY_PROCESS, 0, 0, NULL, 0);
    else if (number == __NR_exit && self.op_depth > 0)
        log_event(CL_LEFT_OPEN, CL_BY_THREAD, 0, 0, NULL, 0);
}

void markers_after_fork(void)
{
    open_operations = 0;
}

Bool process_is_exiting(void)
{
    return has_called_exit_group || last_call_was_exit;
}

/* It has a package, as `main.put` has. */
static Bool is_go_name(const HChar *name)
{
    return VG_(strchr)(name, '.') != NULL;
}

/* `put` also names `put(int)`, `put[abi:cxx11]`, `void put<int>`, `put` in an unnamed namespace and
 * the compiler's copies such as `put.constprop.0`, but not `put.cold`, which is the middle of a
 * call. `main.put` names its generic copies, but not the closure `main.put.func1`.
 * harness/crashline/recording/recorder.py has the same rule. */
static Bool is_name_of(const HChar *wanted, const HChar *symbol)
{
    static const HChar unnamed[] = "(anonymous namespace)::";
    SizeT bytes = VG_(strlen)(wanted);
    const HChar *suffixes = is_go_name(wanted) ? "[" : "(.@[<";
    if (VG_(strstr)(symbol, ".cold"))
        return False;
    for (const HChar *at = symbol; *at; at++) {
        if (VG_STREQN(bytes, wanted, at) && (!at[bytes] || VG_(strchr)(suffixes, at[bytes]))) {
            /* What follows must not be a member or a lambda of it. */
            const HChar *rest = at + bytes;
            return !VG_(strstr)(rest, ")::{") &&
                   !(*rest == '<' && VG_(strstr)(rest, ">::") &&
                     VG_(strstr)(rest, ">::") < VG_(strchr)(rest, '('));
        }
        if (VG_STREQN(sizeof unnamed - 1, unnamed, at)) {
            at += sizeof unnamed - 2;
            continue;
        }
        /* A template's name comes after its return type. */
        const HChar *space = VG_(strchr)(at, ' ');
        const HChar *arguments = VG_(strchr)(at, '(');
        if (!space || !arguments || arguments < space)
            return False;
        at = space;
    }
    return False;
}

Int op_function_at(Addr ip)
{
    DiEpoch epoch = VG_(current_DiEpoch)();
    const HChar *symbol;
    for (UInt i = 0; i < session->op_function_count; i++) {
        if (!VG_(get_fnname_if_entry)(epoch, ip, &symbol))
            return -1;
        if (is_name_of(session->op_functions[i], symbol) ||
            (VG_(get_fnname_raw)(epoch, ip, &symbol) &&
             is_name_of(session->op_functions[i], symbol)))
            return (Int)i;
    }
    return -1;
}

void op_function_enter(UWord index, Addr sp, Addr ip)
{
    session->op_function_entered[index] = 1;
    const HChar *name = session->op_functions[index];
    if (self.op_frame != ~(Addr)0 || (is_go_name(name) && goroutine_enters_operation(name, sp, ip)))
        return;
    self.op_frame = sp;
    begin_operation(name, NULL, stack_at(ip));
}

/* The stack pointer is above the return address: by a return, longjmp or an exception. A tail call
 * leaves it where it was. */
void op_function_leave(Addr sp, Addr ip)
{
    Addr alternate = VG_(thread_get_altstack_min)(self_tid);
    SizeT alternate_bytes = VG_(thread_get_altstack_size)(self_tid);
    if (sp - alternate < alternate_bytes && self.op_frame - alternate >= alternate_bytes)
        return;
    self.op_frame = ~(Addr)0;
    end_operation(NULL, stack_at(ip - 1));
}

static const HChar *client_text(Addr address)
{
    static HChar text[MARKER_MAX_BYTES];
    SizeT bytes = 0;
    while (bytes + 1 < sizeof text &&
           VG_(am_is_valid_for_client)(address + bytes, 1, VKI_PROT_READ) &&
           (text[bytes] = *(const HChar *)(address + bytes)) != 0)
        bytes++;
    text[bytes] = 0;
    return text;
}

Bool handle_request(ThreadId tid, UWord *args, UWord *answer)
{
    switch_thread(tid);
    *answer = 0;
    if (args[0] == CL_REQUEST_BEFORE_FORK) {
        translation_cache_catch_up(VG_STREQ(client_text(args[1]), CL_SECOND_PROGRAM));
    } else if (args[0] == CL_REQUEST_READ_MODE) {
        reads_set_mode(client_text(args[1]));
    } else if (args[0] == CRASHLINE_REQUEST_OP_BEGIN) {
        if (session->recording)
            begin_operation(client_text(args[1]), args, stack_here());
    } else if (args[0] == CRASHLINE_REQUEST_OP_END) {
        if (session->recording)
            end_operation(args, stack_here());
    } else if (args[0] == CRASHLINE_REQUEST_STEP) {
        if (session->recording)
            log_mark(CL_STEP, 0, client_text(args[1]), args, stack_here());
    } else if (args[0] == PMDK_EMIT_LOG) {
        const HChar *text = client_text(args[1]);
        if (session->recording)
            log_event(CL_MARKER, CL_MARK_TEXT, stack_here(), 0, text, VG_(strlen)(text));
    } else if (args[0] >= PMDK_FIRST_REQUEST && args[0] <= PMDK_LAST_REQUEST &&
               (session->mode & CL_MODE_ANNOTATIONS)) {
        *answer = answer_pmemcheck(args[0] - PMDK_FIRST_REQUEST, args + 1);
    } else {
        return False;
    }
    return True;
}
