// SPDX-License-Identifier: GPL-2.0-or-later
/* Start-up, and the callbacks through which Valgrind drives the rest of the tool.
 *
 * The tool has two jobs, alone or together: it records what a program does to the pool, and it
 * tracks which bytes of a crash image a checker reads. Valgrind runs one thread of a process at a
 * time, so only what lies in the session needs atomics.
 */
#include "code_path.h"
#include "context.h"
#include "deaths.h"
#include "escapes.h"
#include "file_limit.h"
#include "files.h"
#include "instrument.h"
#include "log.h"
#include "mappings.h"
#include "markers.h"
#include "name_reads.h"
#include "names.h"
#include "overlaps.h"
#include "placement.h"
#include "pools.h"
#include "printing.h"
#include "processes.h"
#include "ranges.h"
#include "reads.h"
#include "remote_writes.h"
#include "schedule.h"
#include "side_files.h"
#include "stores.h"
#include "syncs.h"
#include "translation_cache.h"
#include "turns.h"
#include "unfenced.h"
#include "unsupported.h"
#include "uring.h"
#include "used_addresses.h"
#include "writes.h"
#include "written_pages.h"

#include "pub_tool_options.h"

static const HChar *session_path;

static void open_session(void)
{
    struct vg_stat status;
    Int fd = session_path ? VG_(fd_open)(session_path, VKI_O_RDWR, 0) : -1;
    if (fd < 0 || VG_(fstat)(fd, &status) != 0) {
        VG_(fmsg)("this tool is started by the crashline command\n");
        VG_(exit)(1);
    }
    SysRes mapped =
        VG_(am_shared_mmap_file_float_valgrind)(status.size, VKI_PROT_READ | VKI_PROT_WRITE, fd, 0);
    VG_(close)(fd);
    if (sr_isError(mapped)) {
        VG_(fmsg)("cannot map %s\n", session_path);
        VG_(exit)(1);
    }
    session = (struct cl_session *)sr_Res(mapped);
    if (session->mode & CL_MODE_TRACK)
        tracking = (struct cl_tracking *)(session + 1);
}

static void post_clo_init(void)
{
    if (!session)
        open_session();
    context_start();
    log_reset_process();
    if (tracking) {
        escapes_program_starts();
        code_path_program_starts();
    } else {
        overlaps_program_starts();
    }
    if (is_scheduled()) {
        schedule_start();
        /* A thread may be stopped in the middle of a block. */
        VG_(clo_vex_control).iropt_register_updates_default = VexRegUpdAllregsAtEachInsn;
        VG_(clo_px_file_backed) = VexRegUpdAllregsAtEachInsn;
    }
}

/* The linker sends two of the core's own calls here (see CMakeLists.txt). Line tables are read
 * after the run, by binutils: that saves most of Valgrind's start-up, and older Valgrinds give up
 * on clang's DWARF 5. A run that only tracks reads needs no symbols at all. */
void __wrap_vgModuleLocal_read_debuginfo_dwarf3(void) {}

extern ULong __real_vgPlain_di_notify_mmap(Addr address, Bool allow_own, Int fd);

ULong __wrap_vgPlain_di_notify_mmap(Addr address, Bool allow_own, Int fd)
{
    if (!session)
        open_session();
    const NSegment *segment = VG_(am_find_nsegment)(address);
    /* The core would open and close the pool, which drops the program's POSIX locks on it. */
    Bool is_pool = segment && pool_of_file(segment->dev, segment->ino) >= 0;
    if (is_pool || !(session->mode & CL_MODE_RECORD))
        return 0;
    return __real_vgPlain_di_notify_mmap(address, allow_own, fd);
}

static void thread_created(ThreadId parent, ThreadId child)
{
    context_thread_created(child);
    if (is_scheduled())
        schedule_thread_created(child);
}

static void thread_ends(ThreadId tid)
{
    switch_thread(tid);
    store_finish();
    unfenced_thread_ends();
    deaths_thread_ends();
    live_threads--;
    if (self.id)
        log_event(CL_THREAD_END, 0, 0, 0, NULL, 0);
    if (is_scheduled())
        schedule_thread_ends(tid);
}

static void code_starts(ThreadId tid, ULong blocks)
{
    switch_thread(tid);
    if (is_scheduled())
        schedule_code_starts(tid);
}

static void code_stops(ThreadId tid, ULong blocks)
{
    store_pause();
    if (is_scheduled())
        schedule_code_stops(tid);
}

static void signal_arrives(ThreadId tid, Int number, Bool alternate_stack)
{
    switch_thread(tid);
    store_finish();
    deaths_signal_is_handled(number);
}

static void forked(ThreadId tid)
{
    switch_thread(tid);
    context_after_fork();
    log_reset_process();
    markers_after_fork();
    deaths_after_fork();
    translation_cache_after_fork();
    if (tracking)
        code_path_begin();
    if (is_scheduled())
        schedule_after_fork(tid);
}

static void record_before_syscall(UInt number, const UWord *args)
{
    self.has_called_since_flush = True;
    unsupported_before_syscall(number, args);
    uring_before_syscall(number, args);
    processes_before_syscall(number, args);
    overlaps_before_syscall(number);
    markers_before_syscall(number);
    printing_before_syscall(number, args);
    syncs_before_syscall(number, args);
    writes_before_syscall(number, args);
    if (follows_files()) {
        files_before_syscall(number, args);
        names_before_syscall(number, args);
    }
}

static void record_after_syscall(UInt number, const UWord *args, SysRes result)
{
    writes_after_syscall(number, args, result);
    files_after_syscall(number, args, result);
    names_after_syscall(number, args, result);
    processes_after_syscall(args, result);
    uring_after_syscall(number, args, result);
    if (sr_isError(result))
        return;
    printing_after_syscall(number, args, result);
    pools_after_syscall(number, args);
    overlaps_after_syscall(number, args, sr_Res(result));
    syncs_after_syscall(number, args);
    remote_writes_after_syscall(number, args, sr_Res(result));
    unsupported_after_syscall(number, args, sr_Res(result));
}

/* Valgrind reports a store to the futex after every operation. */
static Bool only_waits_or_wakes(UInt number, const UWord *args)
{
    UWord operation = args[1] & FUTEX_OPERATION_MASK;
    return number == __NR_futex &&
           (operation == VKI_FUTEX_WAIT || operation == VKI_FUTEX_WAKE ||
            operation == VKI_FUTEX_WAIT_BITSET || operation == VKI_FUTEX_WAKE_BITSET);
}

static void before_syscall(ThreadId tid, UInt number, UWord *args, UInt count)
{
    switch_thread(tid);
    self.syscall = number;
    self.only_waits_or_wakes = only_waits_or_wakes(number, args);
    deaths_before_syscall(number, args);
    side_files_before_syscall(number, args);
    if (tracking)
        reads_before_syscall(number, args);
    if (session->recording)
        record_before_syscall(number, args);
    if (is_scheduled())
        schedule_before_syscall(tid, number, args);
    file_limit_before_syscall(number, args);
}

static void after_mremap(const UWord *args, Addr moved_to)
{
    const struct mapping *old = mapping_within(args[0], args[0] + 1);
    struct mapping moved = old ? *old : (struct mapping){0};
    moved.offset = offset_in(&moved, args[0]);
    moved.start = moved_to;
    moved.private_writes = NULL;
    mapping_remove(args[0], args[1]);
    mapping_remove(moved_to, args[2]);
    if (old)
        mapping_add(moved, args[2]);
}

static void after_mmap(const UWord *args, Addr address)
{
    mapping_remove(address, args[1]);
    ranges_after_mmap(address, VG_PGROUNDUP(args[1]));
    if (args[3] & VKI_MAP_ANONYMOUS)
        return;
    Bool shared = (args[3] & VKI_MAP_SHARED) != 0;
    Int pool = shared || tracking ? pool_of_fd((Int)args[4]) : -1;
    if (pool >= 0) {
        struct mapping m = {
            .start = address, .offset = pool_start(pool) + args[5], .pool = pool, .shared = shared};
        if (session->mode & CL_MODE_RECORD)
            syncs_describe_mapping(&m, (Int)args[4]);
        mapping_add(m, args[1]);
    }
}

static void after_munmap(const UWord *args)
{
    mapping_remove(args[0], args[1]);
    ranges_after_munmap(args[0], args[1]);
    placement_after_munmap(args[0], args[1]);
}

static void after_syscall(ThreadId tid, UInt number, UWord *args, UInt count, SysRes result)
{
    switch_thread(tid);
    file_limit_after_syscall();
    if (is_scheduled())
        schedule_after_syscall(result);
    if (number == __NR_mmap)
        placement_after_mmap(args, result);
    if (!sr_isError(result)) {
        if (number == __NR_mmap)
            after_mmap(args, sr_Res(result));
        else if (number == __NR_mremap)
            after_mremap(args, sr_Res(result));
        else if (number == __NR_munmap)
            after_munmap(args);
    }
    side_files_after_syscall(number, args, result);
    if (tracking)
        reads_after_syscall(number, args, result);
    if (session->recording)
        record_after_syscall(number, args, result);
    deaths_after_syscall(number, args);
}

static void kernel_wrote(CorePart part, ThreadId tid, Addr address, SizeT bytes)
{
    if (!mapping_within(address, address + bytes))
        return;
    switch_thread(tid);
    if (tracking)
        written_pages_note(address, bytes);
    /* Valgrind claims more than some calls write, futex for one; only these are exact. */
    if (tracking && part == Vg_CoreSysCall &&
        (self.syscall == __NR_read || self.syscall == __NR_pread64))
        reads_store(address, bytes);
    if (session->recording && !(part == Vg_CoreSysCall && self.only_waits_or_wakes))
        store_by_kernel(address, bytes);
}

/* A call that fails may have written all the same. */
static void kernel_may_write(CorePart part, ThreadId tid, const HChar *what, Addr address,
                             SizeT bytes)
{
    if (tracking)
        written_pages_note(address, bytes);
}

static void kernel_reads(CorePart part, ThreadId tid, const HChar *what, Addr address, SizeT bytes)
{
    if (tracking)
        reads_load(address, bytes);
    if (watches_oracle())
        deaths_note_load(address, bytes);
}

static void kernel_reads_string(CorePart part, ThreadId tid, const HChar *what, Addr address)
{
    /* The longest string that the kernel takes is an argument of exec. Measuring this one could
     * fault. */
    enum { LONGEST_STRING_BYTES = 32 * CL_PAGE_BYTES };
    if (tracking)
        name_reads_note_string(address);
    if (tracking && mapping_within(address, address + 1))
        reads_load(address, LONGEST_STRING_BYTES);
}

static Bool take_option(const HChar *arg)
{
    return VG_STR_CLO(arg, "--session", session_path);
}

static void print_usage(void)
{
    VG_(printf)("    --session=<file>          memory shared with the crashline command\n");
}

static void fini(Int status)
{
    if (tracking) {
        escapes_process_ends();
        used_addresses_process_ends();
        code_path_end();
    }
    if (!process_is_exiting())
        deaths_process_is_signalled();
    if (mapping_ever_made())
        log_event(CL_DEATH, process_is_exiting() ? CL_EXITED : CL_KILLED, 0, 0, NULL, 0);
}

static void pre_clo_init(void)
{
    VG_(details_name)("crashline");
    VG_(details_version)(NULL);
    VG_(details_description)("a recorder of stores, flushes and fences");
    VG_(details_copyright_author)("Copyright (C) the crashline authors, GPL-2.0-or-later.");
    VG_(details_bug_reports_to)("the crashline project");
    VG_(details_avg_translation_sizeB)(500);

    VG_(basic_tool_funcs)(post_clo_init, instrument, fini);
    VG_(needs_command_line_options)(take_option, print_usage, print_usage);
    VG_(needs_client_requests)(handle_request);
    VG_(needs_syscall_wrapper)(before_syscall, after_syscall);
    VG_(track_pre_thread_ll_create)(thread_created);
    VG_(track_pre_thread_ll_exit)(thread_ends);
    VG_(track_start_client_code)(code_starts);
    VG_(track_stop_client_code)(code_stops);
    VG_(track_pre_deliver_signal)(signal_arrives);
    VG_(track_die_mem_munmap)(used_addresses_after_unmap);
    VG_(track_post_mem_write)(kernel_wrote);
    VG_(track_pre_mem_write)(kernel_may_write);
    VG_(track_pre_mem_read)(kernel_reads);
    VG_(track_pre_mem_read_asciiz)(kernel_reads_string);
    VG_(atfork)(turns_before_fork, NULL, forked);

    /* A handler must be able to resume after a faulting store, and helpers read any register. */
    VG_(clo_vex_control).iropt_register_updates_default = VexRegUpdAllregsAtMemAccess;
    VG_(clo_px_file_backed) = VexRegUpdAllregsAtMemAccess;
    /* One pass through a block must be one iteration of a rep, and every return must end one. */
    VG_(clo_vex_control).iropt_unroll_thresh = 0;
    VG_(clo_vex_control).guest_chase = False;
}

VG_DETERMINE_INTERFACE_VERSION(pre_clo_init)
