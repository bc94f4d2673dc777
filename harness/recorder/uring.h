// SPDX-License-Identifier: GPL-2.0-or-later
/* Reads each request that the workload submits to an io_uring, and refuses those that would
 * change or sync a pool: the kernel carries them out at a moment that no system call shows.
 * Requests on other files, and reads of a pool, go ahead. */
#ifndef CRASHLINE_URING_H
#define CRASHLINE_URING_H

#include "context.h"

void uring_before_syscall(UInt number, const UWord *args);
void uring_after_syscall(UInt number, const UWord *args, SysRes result);

#endif
