// SPDX-License-Identifier: GPL-2.0-or-later
/* Logs the end of a thread that has non-temporal stores and no fence after them, since from then
 * on another thread's flush reaches those stores (P10).
 *
 * A process that is killed logs nothing. So the session lists such threads, and a thread that
 * flushes looks whether they are still alive. */
#ifndef CRASHLINE_UNFENCED_H
#define CRASHLINE_UNFENCED_H

#include "context.h"

/* These three are about the running thread. */
void unfenced_after_non_temporal_store(void);
void unfenced_after_fence(void);
void unfenced_thread_ends(void);

void unfenced_before_flush(void);

#endif
