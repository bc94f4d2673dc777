// SPDX-License-Identifier: GPL-2.0-or-later
/* Under CL_MODE_DEATHS: numbers the points at which a process can die, kills it at one of them, and
 * tells where the others then wait. */
#ifndef CRASHLINE_DEATHS_H
#define CRASHLINE_DEATHS_H

#include "context.h"

static inline Bool has_death_points(void)
{
    return (session->mode & CL_MODE_DEATHS) != 0;
}

static inline Bool watches_oracle(void)
{
    return (session->mode & CL_MODE_WATCH) != 0;
}

/* The running thread is about to make an event at `ip`. This may not return. */
void death_point(enum cl_death_point kind, Addr ip);
void deaths_after_store(UInt stack);
void deaths_before_syscall(UInt number, const UWord *args);
void deaths_after_syscall(UInt number, const UWord *args);
/* Whether the places at which threads wait are logged by now. */
Bool deaths_want_waits(void);
/* The running thread has been stopped: at a point, or because its slice has ended. */
void deaths_thread_stops(Bool is_spinning);
void deaths_thread_ends(void);
void deaths_after_fork(void);
void deaths_signal_is_handled(Int signal);
void deaths_process_is_signalled(void);
/* Under CL_MODE_WATCH, generated code calls this for loads. */
void deaths_note_load(Addr address, UWord bytes);

#endif
