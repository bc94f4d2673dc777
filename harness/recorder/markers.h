// SPDX-License-Identifier: GPL-2.0-or-later
/* Operation boundaries: --op-function, crashline.h and PMDK's log markers. */
#ifndef CRASHLINE_MARKERS_H
#define CRASHLINE_MARKERS_H

#include "context.h"

Int op_function_at(Addr ip);
void op_function_enter(UWord index, Addr sp, Addr ip);
void op_function_leave(Addr sp, Addr ip);
Bool handle_request(ThreadId tid, UWord *args, UWord *answer);

/* Logs the operations that a thread or a program is about to leave open. */
void markers_before_syscall(UInt number);
/* An operation that is open stays the parent's. */
void markers_after_fork(void);
/* Whether the process has asked to end. If it ends otherwise, a signal has killed it. */
Bool process_is_exiting(void);

#endif
