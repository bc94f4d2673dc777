// SPDX-License-Identifier: GPL-2.0-or-later
/* Whether a checker asks which pages of the crash image are holes, or how many blocks it has.
 * Both follow from the image's bytes, so the engine turns such a question into reads. */
#ifndef CRASHLINE_HOLES_H
#define CRASHLINE_HOLES_H

#include "context.h"

/* Generated code calls reads_load for an address in this range too. */
extern Addr block_counts_start;
extern SizeT block_counts_bytes;

void holes_before_load(Addr address, SizeT bytes);
void holes_before_syscall(UInt number, const UWord *args);
/* Only after a call that succeeded. */
void holes_after_syscall(UInt number, const UWord *args);

#endif
