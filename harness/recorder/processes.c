// SPDX-License-Identifier: GPL-2.0-or-later
#include "processes.h"

#include "log.h"

enum { STOP_WAIT_ATTEMPTS = 2000, STAT_BYTES = 512 };

/* Returns where the fields that follow the name begin in `text`, or NULL. */
static const HChar *read_stat(const HChar *format, Int id, HChar text[STAT_BYTES])
{
    VG_(snprintf)(text, STAT_BYTES, format, id);
    Int fd = VG_(fd_open)(text, VKI_O_RDONLY, 0);
    if (fd < 0)
        return NULL;
    Int bytes = VG_(read)(fd, text, STAT_BYTES - 1);
    VG_(close)(fd);
    text[bytes > 0 ? bytes : 0] = 0;
    const HChar *name_end = VG_(strrchr)(text, ')');
    return name_end ? name_end + 2 : NULL;
}

HChar process_state(const HChar *format, Int id)
{
    HChar text[STAT_BYTES];
    const HChar *fields = read_stat(format, id, text);
    return fields ? fields[0] : (HChar)0;
}

Int process_parent(Int pid)
{
    HChar text[STAT_BYTES];
    const HChar *fields = read_stat("/proc/%d/stat", pid, text);
    return fields ? (Int)VG_(strtoll10)(fields + 2, NULL) : 0;
}

static enum activity activity_of(HChar state)
{
    if (state == 0 || state == 'Z' || state == 'X')
        return ENDED;
    if (state == 'T' || state == 't')
        return STOPPED;
    return state == 'S' ? ASLEEP : AWAKE;
}

static enum activity activity_of_threads(Int pid)
{
    HChar format[64];
    VG_(snprintf)(format, sizeof format, "/proc/%d/task", pid);
    Int folder = VG_(fd_open)(format, VKI_O_RDONLY, 0);
    if (folder < 0)
        return ENDED;
    VG_(strcat)(format, "/%d/stat");
    enum activity most = ENDED;
    ULong entries[256] = {0};
    Long bytes;
    while ((bytes = raw_syscall(__NR_getdents64, folder, (UWord)entries, sizeof entries, 0)) > 0) {
        for (Long at = 0; at < bytes && most != AWAKE;) {
            const struct vki_dirent64 *entry = (const void *)((const HChar *)entries + at);
            Int task = (Int)VG_(strtoll10)(entry->d_name, NULL);
            if (task)
                most = max_of(most, activity_of(process_state(format, task)));
            at += entry->d_reclen;
        }
    }
    VG_(close)(folder);
    return most;
}

/* While a thread calls exec in place of the first, the list of threads can seem empty. And if this
 * process has run out of descriptors, any other can seem gone. */
enum activity process_activity(Int pid)
{
    enum activity activity = activity_of_threads(pid);
    if (activity != ENDED || raw_syscall(__NR_kill, pid, 0, 0, 0) == -VKI_ESRCH)
        return activity;
    return process_state("/proc/%d/stat", pid) == 'Z' ? activity_of_threads(pid) : AWAKE;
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
