// SPDX-License-Identifier: GPL-2.0-or-later
/* Refuses, by name, the system calls that could change a pool unseen, and those that Valgrind
 * cannot make. uring.c does the same for io_uring. */
#ifndef CRASHLINE_UNSUPPORTED_H
#define CRASHLINE_UNSUPPORTED_H

#include "context.h"

void unsupported_before_syscall(UInt number, const UWord *args);
void unsupported_after_syscall(UInt number, const UWord *args, UWord result);

/* These two say whether the kernel would write to a pool if it filled that memory. */
Bool is_pool_memory(Addr start, SizeT bytes);
Bool is_pool_memory_in_vector(Addr vector, UWord count);

#endif
