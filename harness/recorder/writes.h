// SPDX-License-Identifier: GPL-2.0-or-later
/* The bytes that system calls put in the pools' files (P8). */
#ifndef CRASHLINE_WRITES_H
#define CRASHLINE_WRITES_H

#include "context.h"

/* Logs what the file now holds in that range as one store by the kernel. */
void writes_log_range(UInt pool, ULong start, ULong bytes);
/* The descriptor whose file a call writes to or resizes, or -1. */
Int written_fd(UInt number, const UWord *args);
void writes_before_syscall(UInt number, const UWord *args);
void writes_after_syscall(UInt number, const UWord *args, SysRes result);

#endif
