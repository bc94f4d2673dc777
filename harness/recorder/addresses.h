// SPDX-License-Identifier: GPL-2.0-or-later
/* Notices stores that put an address of this process into a pool. */
#ifndef CRASHLINE_ADDRESSES_H
#define CRASHLINE_ADDRESSES_H

#include "context.h"

/* The bytes at `stored` have just been stored at that offset of the pool. */
void addresses_after_store(UInt stack, UInt pool, ULong offset, Addr stored, SizeT bytes);

#endif
