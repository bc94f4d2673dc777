// SPDX-License-Identifier: GPL-2.0-or-later
/* The one order of events: a lock and a ring that all processes share and the engine drains. */
#ifndef CRASHLINE_LOG_H
#define CRASHLINE_LOG_H

#include "context.h"

void log_reset_process(void);
ULong log_thread_id(void);
ULong log_author_id(void); /* the same, unless a goroutine counts as a thread of its own */
void log_lock(void);       /* nests */
void log_unlock(void);
void log_event(UInt kind, UInt flags, UInt stack, ULong offset, const void *payload, SizeT bytes);
/* Only under CL_MODE_REGISTERED. */
void log_text(UInt kind, const HChar *format, ...) PRINTF_CHECK(2, 3);
extern ULong log_base; /* of the next event: its address less its offset */

#endif
