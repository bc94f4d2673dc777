// SPDX-License-Identifier: GPL-2.0-or-later
/* Lets a program set its limit on open files, as most servers do when they start. */
#ifndef CRASHLINE_FILE_LIMIT_H
#define CRASHLINE_FILE_LIMIT_H

#include "context.h"

void file_limit_before_syscall(UInt number, const UWord *args);
void file_limit_after_syscall(void);

#endif
