// SPDX-License-Identifier: GPL-2.0-or-later
/* Under CL_MODE_SCHEDULED, a seed decides which of a process's threads runs. */
#ifndef CRASHLINE_SCHEDULE_H
#define CRASHLINE_SCHEDULE_H

#include "context.h"

/* How many more blocks may start. Generated code counts it down. */
extern Word schedule_blocks_left;

void schedule_start(void);
void schedule_thread_created(ThreadId child);
void schedule_thread_ends(ThreadId tid);
void schedule_after_fork(ThreadId tid);
void schedule_before_syscall(ThreadId tid, UInt number);
void schedule_after_syscall(void);
void schedule_code_starts(ThreadId tid);
void schedule_code_stops(ThreadId tid);
UWord schedule_slice_ends(void);
UWord schedule_point(UWord is_syscall);

#endif
