// SPDX-License-Identifier: GPL-2.0-or-later
/* Logs the loads by which one operation may see the stores of another that overlaps it.
 * harness/engine/search/references.cpp needs them to tell which operations are independent. */
#ifndef CRASHLINE_OVERLAPS_H
#define CRASHLINE_OVERLAPS_H

#include "context.h"

/* Loads are instrumented only once there are operations and several threads or processes. */
extern Bool overlaps_need_loads;

void overlaps_program_starts(void);
/* Takes each event as it is logged, with the lock held. */
void overlaps_note_event(UInt kind, UInt flags, ULong offset, const void *payload, SizeT bytes);
void overlaps_after_load(Addr address, UWord bytes);
void overlaps_before_syscall(UInt number);
/* Only after a call that succeeded. */
void overlaps_after_syscall(UInt number, const UWord *args, ULong result);

#endif
