// SPDX-License-Identifier: GPL-2.0-or-later
/* Stores that the kernel makes in a process's memory on behalf of that or another process:
 * process_vm_writev, ptrace, and writes to /proc/PID/mem. */
#ifndef CRASHLINE_REMOTE_WRITES_H
#define CRASHLINE_REMOTE_WRITES_H

#include "context.h"

/* After a write to a file that is not a pool. `offset` is -1 for the descriptor's position. */
void remote_writes_after_write(Int fd, Long offset, ULong bytes);
void remote_writes_after_syscall(UInt number, const UWord *args, UWord result);

#endif
