// SPDX-License-Identifier: GPL-2.0-or-later
/* Operation boundaries: --op-function, crashline.h and PMDK's log markers. */
#ifndef CRASHLINE_MARKERS_H
#define CRASHLINE_MARKERS_H

#include "context.h"

Int op_function_at(Addr ip);
void op_function_enter(UWord index, Addr sp, Addr ip);
void op_function_leave(Addr sp, Addr ip);
Bool handle_request(ThreadId tid, UWord *args, UWord *answer);

#endif
