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
void schedule_before_syscall(ThreadId tid, UInt number, const UWord *args);
void schedule_after_syscall(SysRes result);
void schedule_code_starts(ThreadId tid);
void schedule_code_stops(ThreadId tid);
/* The kernel's id of the thread, or 0 if none has run with this ThreadId. */
Int schedule_task_of(ThreadId tid);
UWord schedule_slice_ends(void);
UWord schedule_point(UWord is_syscall);

#endif
