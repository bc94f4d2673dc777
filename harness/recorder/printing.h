// SPDX-License-Identifier: GPL-2.0-or-later
/* Places what the workload prints among its events, for CRASHLINE_OUTPUT. */
#ifndef CRASHLINE_PRINTING_H
#define CRASHLINE_PRINTING_H

#include "context.h"

void printing_before_syscall(UInt number, const UWord *args);
void printing_after_syscall(UInt number, const UWord *args, SysRes result);

#endif
