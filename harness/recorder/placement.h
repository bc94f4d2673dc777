// SPDX-License-Identifier: GPL-2.0-or-later
/* Rewrites a program's mmap so that it succeeds as it would on persistent memory. */
#ifndef CRASHLINE_PLACEMENT_H
#define CRASHLINE_PLACEMENT_H

#include "context.h"

void placement_before_mmap(void);
void placement_after_mmap(const UWord *args, SysRes result);
void placement_after_munmap(Addr start, SizeT bytes);

#endif
