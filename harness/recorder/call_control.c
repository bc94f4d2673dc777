// SPDX-License-Identifier: GPL-2.0-or-later
#include "call_control.h"

/* These are private to Valgrind's core: coregrind/m_syswrap/priv_types_n_macros.h. */
enum { STATUS_COMPLETE = 1, STATUS_FOR_KERNEL = 2 };
enum { FLAG_MAY_BLOCK = 1 << 1, FLAG_POLL_SIGNALS_AFTER = 1 << 3, FLAG_YIELD_AFTER = 1 << 4 };

struct call_status {
    UInt what;
    SysRes result;
};

struct handlers {
    void (*before)(ThreadId, void *layout, void *args, struct call_status *, UWord *flags);
    void (*after)(ThreadId, void *args, struct call_status *);
};

extern SysRes VG_(mk_SysRes_Error)(UWord error);
extern const struct handlers *__real_vgModuleLocal_get_linux_syscall_entry(UInt number);

/* Valgrind's lock is held from the request until the call, so one of each is enough. */
static UWord requested_error;
static Bool excludes_threads;
static UWord *current_flags;

void call_control_fail(UWord error)
{
    requested_error = error;
}

void call_control_exclude_threads(void)
{
    excludes_threads = True;
}

void call_control_yield(void)
{
    *current_flags |= FLAG_YIELD_AFTER;
}

static void before_call(ThreadId tid, void *layout, void *args, struct call_status *status,
                        UWord *flags)
{
    current_flags = flags;
    if (requested_error)
        *status = (struct call_status){STATUS_COMPLETE, VG_(mk_SysRes_Error)(requested_error)};
    else
        __real_vgModuleLocal_get_linux_syscall_entry(self.syscall)
            ->before(tid, layout, args, status, flags);
    if (status->what == STATUS_FOR_KERNEL && excludes_threads)
        *flags = (*flags & ~(UWord)FLAG_MAY_BLOCK) | FLAG_POLL_SIGNALS_AFTER;
    /* Valgrind 3.19 keeps its lock while a thread waits for completions, which stalls the rest. */
    if (status->what == STATUS_FOR_KERNEL && self.syscall == __NR_io_uring_enter)
        *flags |= FLAG_MAY_BLOCK;
    requested_error = 0;
    excludes_threads = False;
}

/* The linker sends the core's look-up of a call's handlers here (see CMakeLists.txt). */
const struct handlers *__wrap_vgModuleLocal_get_linux_syscall_entry(UInt number)
{
    enum { NUMBERS_MAX = 1024 };
    static struct handlers ours[NUMBERS_MAX];
    const struct handlers *real = __real_vgModuleLocal_get_linux_syscall_entry(number);
    if (!real || number >= NUMBERS_MAX)
        return real;
    ours[number] = (struct handlers){before_call, real->after};
    return &ours[number];
}
