// SPDX-License-Identifier: GPL-2.0-or-later
#include "unfenced.h"

#include "log.h"
#include "processes.h"

void unfenced_after_non_temporal_store(void)
{
    if (self.is_unfenced)
        return;
    self.is_unfenced = True;
    log_lock();
    /* A thread that finds no room is never taken to have been killed, which hides no state. */
    if (session->unfenced_count < CL_UNFENCED_THREADS_MAX)
        session->unfenced[session->unfenced_count++] = log_thread_id();
    log_unlock();
}

static void remove_entry(UInt entry)
{
    session->unfenced[entry] = session->unfenced[--session->unfenced_count];
}

void unfenced_after_fence(void)
{
    if (!self.is_unfenced)
        return;
    self.is_unfenced = False;
    log_lock();
    for (UInt entry = session->unfenced_count; entry-- > 0;)
        if (session->unfenced[entry] == self.id)
            remove_entry(entry);
    log_unlock();
}

void unfenced_thread_ends(void)
{
    if (self.is_unfenced)
        log_event(CL_UNFENCED_END, 0, 0, 0, NULL, 0);
    unfenced_after_fence();
}

static Bool has_ended(ULong thread)
{
    HChar state = process_state("/proc/%d/stat", (Int)(UInt)thread);
    return state == 0 || state == 'Z' || state == 'X';
}

/* A program learns of a death through a system call, so one look after each call is enough. */
void unfenced_before_flush(void)
{
    Bool has_called = self.has_called_since_flush;
    self.has_called_since_flush = False;
    if (!has_called || session->unfenced_count == 0)
        return;
    ULong ours = log_thread_id();
    log_lock();
    for (UInt entry = session->unfenced_count; entry-- > 0;) {
        ULong thread = session->unfenced[entry];
        if (thread >> 32 != ours >> 32 && has_ended(thread)) {
            self.id = thread; /* the event is that thread's */
            log_event(CL_UNFENCED_END, 0, 0, 0, NULL, 0);
            self.id = ours;
            remove_entry(entry);
        }
    }
    log_unlock();
}
