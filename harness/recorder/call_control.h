// SPDX-License-Identifier: GPL-2.0-or-later
/* Changes how Valgrind makes the system call that the running thread is about to make. */
#ifndef CRASHLINE_CALL_CONTROL_H
#define CRASHLINE_CALL_CONTROL_H

#include "context.h"

/* The call fails with this errno, and never reaches the kernel. */
void call_control_fail(UWord error);
/* No other thread of the process runs until the call has returned. */
void call_control_exclude_threads(void);
/* Once such a call has returned, lets the other threads run, as any blocking call would have. */
void call_control_yield(void);

#endif
