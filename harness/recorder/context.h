// SPDX-License-Identifier: GPL-2.0-or-later
/* The state that all modules share: the session, and that of the running thread. */
#ifndef CRASHLINE_CONTEXT_H
#define CRASHLINE_CONTEXT_H

#include "core.h"
#include "session.h"

/* The bytes that one instruction has stored and the log does not have yet. */
struct open_store {
    Addr low, high;
    Addr next; /* the piece about to be stored, which may still fault */
    SizeT next_bytes;
    UInt flags, stack;
    Bool descending;
};

struct thread {
    UWord store_open;   /* these three are tested by generated code, hence whole words */
    UWord awaits_fence; /* it has made a weak flush or non-temporal store since its last fence */
    Addr op_frame;      /* the stack pointer on entry to an --op-function, or all ones */
    struct open_store store;
    ULong id; /* pid << 32 | tid, or 0 until first needed */
    UInt op_depth;
    UInt text_marker_depth; /* of PMDK's NAME.BEGIN and NAME.END */
    UInt syscall;
    UInt waits_at;               /* the stack that was last logged as a wait */
    Bool only_waits_or_wakes;    /* its system call is a futex operation that stores nothing */
    Bool may_sleep;              /* it is in a system call that may need another process to run */
    Bool has_flushed;            /* it awaits a fence for what it is known to have done */
    Bool has_exposed_store;      /* it has stored to a pool since its last fence or sync */
    Bool is_unfenced;            /* it has made a non-temporal store since its last fence */
    Bool has_called_since_flush; /* it has made a system call since its last flush */
    Bool holds_lock_for_signal;
    Int written_pool; /* during a write: the pool's number, or -1 */
    Bool mmap_rewritten;
    UWord mmap_address, mmap_flags; /* the program's own, while mmap runs with ours */
    Long size_before; /* of the file that its system call may create or remove; -1 if absent */
    Long read_position;
    SizeT read_bytes;
};

extern struct cl_session *session;
extern struct cl_tracking *tracking; /* NULL unless reads are tracked */
extern struct thread self;           /* the running thread's; see switch_thread */
extern ThreadId self_tid;
extern UInt live_threads; /* of this process */

void context_start(void);
void context_thread_created(ThreadId child);
void context_after_fork(void);
/* Saves `self`, and loads that thread's state into it. */
void switch_thread(ThreadId tid);
/* Copies a string of the program's into CL_PATH_BYTES. Returns false if it is no valid path. */
Bool copy_path(Addr from, HChar *path);
/* Makes the run end with status 2 and this message. The first message is kept. */
void refuse(const HChar *format, ...) PRINTF_CHECK(1, 2);

static inline Bool follows_registrations(void)
{
    return (session->mode & CL_MODE_REGISTERED) != 0;
}

static inline Bool follows_files(void)
{
    return (session->mode & CL_MODE_FILES) != 0;
}

static inline Bool is_scheduled(void)
{
    return (session->mode & CL_MODE_SCHEDULED) != 0;
}

static inline ULong pool_start(UInt pool)
{
    return pool * CL_POOL_SPAN_BYTES;
}

/* Which of the pools of --pool holds this file of a crash image. */
static inline UInt image_pool_of(UInt pool)
{
    return session->pools[pool].image_start / CL_POOL_SPAN_BYTES;
}

static inline ULong pool_end(UInt pool)
{
    return pool_start(pool) + session->pools[pool].bytes;
}

#endif
