// SPDX-License-Identifier: GPL-2.0-or-later
/* Valgrind keeps its own descriptors above the hard limit that it shows, and so refuses any other
 * hard limit. For the length of the call, it is made to believe that the wanted one is in force.
 */
#include "file_limit.h"

static Int true_hard_limit; /* 0 between calls */

static const struct vki_rlimit *wanted_limit(UInt number, const UWord *args)
{
    Addr wanted = 0;
    if (number == __NR_setrlimit && args[0] == VKI_RLIMIT_NOFILE)
        wanted = args[1];
    else if (number == __NR_prlimit64 && args[1] == VKI_RLIMIT_NOFILE)
        wanted = args[2];
    if (!wanted || !is_readable(wanted, sizeof(struct vki_rlimit)))
        return NULL;
    return (const struct vki_rlimit *)wanted;
}

void file_limit_before_syscall(UInt number, const UWord *args)
{
    const struct vki_rlimit *wanted = wanted_limit(number, args);
    struct vki_rlimit real = {0};
    if (wanted && raw_syscall(__NR_getrlimit, VKI_RLIMIT_NOFILE, (UWord)&real, 0, 0) == 0 &&
        wanted->rlim_max <= real.rlim_max) {
        true_hard_limit = VG_(fd_hard_limit);
        VG_(fd_hard_limit) = (Int)wanted->rlim_max;
    }
}

void file_limit_after_syscall(void)
{
    if (!true_hard_limit)
        return;
    VG_(fd_hard_limit) = true_hard_limit;
    VG_(fd_soft_limit) = min_of(VG_(fd_soft_limit), true_hard_limit);
    true_hard_limit = 0;
}
