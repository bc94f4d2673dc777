// SPDX-License-Identifier: GPL-2.0-or-later
/* Which addresses the program has registered as persistent, and which it has withdrawn. */
#ifndef CRASHLINE_RANGES_H
#define CRASHLINE_RANGES_H

#include "context.h"

void ranges_register(Addr start, SizeT bytes);
void ranges_withdraw(Addr start, SizeT bytes);
UWord ranges_check(Addr start, SizeT bytes);
/* Shortens `bytes` to those for which the answer holds. */
Bool ranges_store_is_persistent(Addr start, SizeT *bytes);
/* The first offset of that file's span, or 0 if it has none. */
ULong ranges_span_of(ULong device, ULong inode, Bool add);
void ranges_after_mmap(Addr start, SizeT bytes);
void ranges_after_munmap(Addr start, SizeT bytes);
void ranges_print(void);

#endif
