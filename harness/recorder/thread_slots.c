// SPDX-License-Identifier: GPL-2.0-or-later
/* In the child of a fork, Valgrind clears the record of every thread that there could be, and the
 * kernel must copy each page of them. At an exit it reads them all. Slots that were never used are
 * clear already, so they are hidden from Valgrind for the length of a fork, and from an exit on. */
#include "thread_slots.h"

enum { NR_CLONE3 = 435, SLOTS_OF_ONE_THREAD = 2 /* slot 0 is never used */ };

static Bool may_have_made_thread;
static UInt hidden_slots;

void thread_slots_before_syscall(UInt number, const UWord *args)
{
    thread_slots_after_syscall();
    if (number == NR_CLONE3 ||
        (number == __NR_clone && (args[0] & VKI_CLONE_VM) && !(args[0] & VKI_CLONE_VFORK)))
        may_have_made_thread = True;
    Bool forks = number == __NR_fork || number == __NR_vfork ||
                 (number == __NR_clone && !(args[0] & VKI_CLONE_VM));
    if ((forks || number == __NR_exit_group) && !may_have_made_thread) {
        hidden_slots = forks ? VG_N_THREADS - SLOTS_OF_ONE_THREAD : 0;
        VG_N_THREADS = SLOTS_OF_ONE_THREAD;
    }
}

void thread_slots_after_syscall(void)
{
    VG_N_THREADS += hidden_slots;
    hidden_slots = 0;
}
