// SPDX-License-Identifier: GPL-2.0-or-later
/* Notices a process of the checker that does not run to its end under the tool. The checker may
 * ignore that process's status, and the reads that it would have made natively would be missed. */
#ifndef CRASHLINE_ESCAPES_H
#define CRASHLINE_ESCAPES_H

#include "context.h"

void escapes_program_starts(void);
void escapes_process_ends(void);
void escapes_after_syscall(UInt number, const UWord *args, SysRes result);

#endif
