// SPDX-License-Identifier: GPL-2.0-or-later
/* Calls of an --op-function in Go, where a goroutine changes its stack and its thread. */
#ifndef CRASHLINE_GOROUTINES_H
#define CRASHLINE_GOROUTINES_H

#include "context.h"

extern UWord goroutine_operations; /* that are open; generated code tests this */

/* Returns False if the function that is being entered does not run on a goroutine. */
Bool goroutine_enters_operation(const HChar *name, Addr sp, Addr ip);
void goroutine_may_have_returned(Addr sp, Addr ip);
/* A goroutine within an operation is logged as a thread of its own. Returns its id, or else 0. */
UInt goroutine_thread_id(void);

#endif
