// SPDX-License-Identifier: GPL-2.0-or-later
/* The helpers that generated code calls for stores, flushes and fences. */
#ifndef CRASHLINE_STORES_H
#define CRASHLINE_STORES_H

#include "context.h"

/* More store flags, which never reach the log. */
enum { STORE_PIECEWISE = 0x100, STORE_FLAGS_SHIFT = 32 };

void store_before(Addr address, UWord bytes_and_flags, Addr ip);
void store_after(UWord stored);
void store_masked(Addr address, UWord mask_register, UWord bytes, Addr ip);
void store_finish(void);
void store_pause(void);
void store_by_kernel(Addr start, SizeT bytes);
void flush_line(Addr address, UWord kind, Addr ip);
void fence(UWord kind, Addr ip);

#endif
