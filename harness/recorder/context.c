// SPDX-License-Identifier: GPL-2.0-or-later
#include "context.h"

struct cl_session *session;
struct cl_tracking *tracking;
struct thread self;
ThreadId self_tid;
UInt live_threads;

static struct thread *saved_threads;

/* A thread that came through exec may still owe a fence, so every thread starts as if it did. */
static const struct thread new_thread = {
    .awaits_fence = 1, .op_frame = ~(Addr)0, .written_pool = -1};

void context_start(void)
{
    saved_threads = VG_(calloc)("crashline.threads", VG_N_THREADS, sizeof *saved_threads);
}

void context_thread_created(ThreadId child)
{
    *(child == self_tid ? &self : &saved_threads[child]) = new_thread;
    live_threads++;
}

void context_after_fork(void)
{
    /* The child's thread is a new one, and an operation that is open stays the parent's. */
    self.id = 0;
    self.waits_at = 0;
    self.is_unfenced = False;
    live_threads = 1;
    self.op_frame = new_thread.op_frame;
    self.op_depth = self.text_marker_depth = 0;
}

void switch_thread(ThreadId tid)
{
    if (tid == self_tid)
        return;
    saved_threads[self_tid] = self;
    self = saved_threads[tid];
    self_tid = tid;
}

Bool copy_path(Addr from, HChar *path)
{
    for (SizeT i = 0; i < CL_PATH_BYTES; i++) {
        if ((i == 0 || (from + i) % CL_PAGE_BYTES == 0) && !is_readable(from + i, 1))
            return False;
        path[i] = ((const HChar *)from)[i];
        if (!path[i])
            return True;
    }
    return False;
}

void refuse(const HChar *format, ...)
{
    if (__atomic_exchange_n(&session->refused, 1, __ATOMIC_ACQ_REL))
        return;
    va_list arguments;
    va_start(arguments, format);
    VG_(vsnprintf)(session->refusal, sizeof session->refusal, format, arguments);
    va_end(arguments);
}
