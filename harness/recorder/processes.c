// SPDX-License-Identifier: GPL-2.0-or-later
#include "processes.h"

#include "log.h"

enum { STOP_WAIT_ATTEMPTS = 2000 };

HChar process_state(const HChar *format, Int id)
{
    HChar text[512];
    VG_(snprintf)(text, sizeof text, format, id);
    Int fd = VG_(fd_open)(text, VKI_O_RDONLY, 0);
    if (fd < 0)
        return 0;
    Int bytes = VG_(read)(fd, text, sizeof text - 1);
    VG_(close)(fd);
    text[bytes > 0 ? bytes : 0] = 0;
    const HChar *name_end = VG_(strrchr)(text, ')');
    return name_end ? name_end[2] : (HChar)0;
}

static Bool is_running(Int pid)
{
    HChar state = process_state("/proc/%d/stat", pid);
    return state != 0 && state != 'T' && state != 'Z';
}

/* A process that is stopped while it holds the lock would stall all the others, the one that means
 * to continue it included. So the sender holds the lock until the signal has taken effect. */
void processes_before_syscall(UInt number, const UWord *args)
{
    Int target = (Int)args[0];
    if (number != __NR_kill || (args[1] != VKI_SIGSTOP && args[1] != VKI_SIGTSTP) || target == 0 ||
        target == -1 || target == VG_(getpid)() || target == -VG_(getpgrp)())
        return;
    log_lock();
    self.holds_lock_for_signal = True;
}

static void after_stop_signal(Int target, Bool certain)
{
    struct vki_timespec pause = {0, 100000};
    for (UInt attempt = 0; certain && attempt < STOP_WAIT_ATTEMPTS; attempt++) {
        if (!is_running(target < 0 ? -target : target))
            break;
        raw_syscall(__NR_nanosleep, (UWord)&pause, 0, 0, 0);
    }
    self.holds_lock_for_signal = False;
    log_unlock();
}

void processes_after_syscall(const UWord *args, SysRes result)
{
    if (self.holds_lock_for_signal)
        after_stop_signal((Int)args[0], !sr_isError(result) && args[1] == VKI_SIGSTOP);
}
