// SPDX-License-Identifier: GPL-2.0-or-later
#include "escapes.h"

enum { SEGMENTS_MAX = 64, ACCESS_EXECUTE = 1, CHILD_EXITED = 1 };

static Bool contains(Addr start, Addr end, const HChar *text)
{
    SizeT bytes = VG_(strlen)(text);
    for (const HChar *at = (const HChar *)start; (Addr)at + bytes <= end; at++)
        if (*at == *text && VG_(memcmp)(at, text, bytes) == 0)
            return True;
    return False;
}

/* A sanitizer finds no room for its shadow memory under Valgrind, and ends the program before main.
 * Its entry point is among the dynamic symbols, which are in the program's first segment. */
void escapes_program_starts(void)
{
    Addr starts[SEGMENTS_MAX];
    Int count = VG_(am_get_segment_starts)(SkFileC, starts, SEGMENTS_MAX);
    for (Int i = 0; i < count; i++) {
        const NSegment *segment = VG_(am_find_nsegment)(starts[i]);
        if (segment->offset != 0 || !segment->hasR)
            continue;
        if (contains(segment->start, segment->end, "__asan_init") ||
            contains(segment->start, segment->end, "__tsan_init") ||
            contains(segment->start, segment->end, "__msan_init"))
            refuse("%s is built with a sanitizer, and cannot run under Valgrind",
                   VG_(am_get_filename)(segment));
    }
}

static UInt *ended_entry(UInt pid)
{
    return &tracking->ended_pids[pid % CL_ENDED_PIDS_MAX];
}

void escapes_process_ends(void)
{
    UInt pid = VG_(getpid)();
    *ended_entry(pid) = pid;
}

/* `signal` is 0 if the child exited. The tool sees neither SIGKILL nor a signal that comes during
 * an exec, but the child had its reads tracked until then. */
static void check_ended_child(UInt pid, UInt signal)
{
    Bool ended_by_itself = signal == 0 || signal == VKI_SIGSEGV || signal == VKI_SIGBUS ||
                           signal == VKI_SIGILL || signal == VKI_SIGABRT;
    if (ended_by_itself && *ended_entry(pid) != pid)
        refuse("Valgrind could not start one of its processes, or failed while running it");
}

static void after_wait4(const UWord *args, UInt pid)
{
    /* The fork server passes __WALL, and no status, when it reaps the processes that it killed. */
    if (pid == 0 || (!args[1] && (args[2] & __VKI_WALL)))
        return;
    /* A child that was stopped or continued has 0x7f in these bits. */
    check_ended_child(pid, args[1] ? *(const UInt *)args[1] & 0x7f : 0);
}

static void after_waitid(const vki_siginfo_t *info)
{
    if (info && info->_sifields._sigchld._pid != 0)
        check_ended_child(info->_sifields._sigchld._pid,
                          info->si_code == CHILD_EXITED ? 0 : info->_sifields._sigchld._status);
}

/* Valgrind denies a program that is set-user-id or has capabilities. */
static void after_denied_exec(const HChar *path)
{
    struct vg_stat status;
    if (raw_syscall(__NR_access, (UWord)path, ACCESS_EXECUTE, 0, 0) == 0 &&
        !sr_isError(VG_(stat)(path, &status)) && VKI_S_ISREG(status.mode))
        refuse("Valgrind cannot run %s, which has privileges of its own", path);
}

void escapes_after_syscall(UInt number, const UWord *args, SysRes result)
{
    if (sr_isError(result)) {
        if (number == __NR_execve && sr_Err(result) == VKI_EACCES)
            after_denied_exec((const HChar *)args[0]);
    } else if (number == __NR_wait4) {
        after_wait4(args, sr_Res(result));
    } else if (number == __NR_waitid) {
        after_waitid((const vki_siginfo_t *)args[2]);
    }
}
