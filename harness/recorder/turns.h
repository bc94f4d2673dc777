// SPDX-License-Identifier: GPL-2.0-or-later
/* Under CL_MODE_SCHEDULED, a seed decides which of the workload's processes runs. */
#ifndef CRASHLINE_TURNS_H
#define CRASHLINE_TURNS_H

#include "context.h"

void turns_start(void);
void turns_before_fork(ThreadId tid);
void turns_after_fork(void);
/* Returns whether the thread should give way once the call has returned. */
Bool turns_before_syscall(UInt number, const UWord *args);
void turns_after_syscall(SysRes result);
/* Call it when the running thread is back from the kernel, or the number of threads has changed. */
void turns_thread_is_active(void);

Bool turn_is_ours(void);
/* Whether there is another process to give the turn to. */
Bool turn_is_shared(void);
/* Draws whether another process should run from this point on. */
Bool turn_should_move(void);
/* Another process runs next, if any can. */
void turn_give_up(void);
/* Waits without Valgrind's lock, until the turn is ours or the thread is told to exit. */
void turn_await(ThreadId tid);

/* From 1, in the order in which the processes started. */
UInt turns_process_number(void);
/* A process counts as waiting from when it blocks, yields or spins until its next pool event. */
void turns_set_waiting(Bool is_waiting);
Bool turns_another_is_waiting(void);
/* The workload asks a process to end. `target` is kill's; any group stands for all processes. */
void turns_tell_to_end(Int target);
void turns_forget_told_to_end(void);
Bool turns_is_told_to_end(void);

#endif
