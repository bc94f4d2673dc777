// SPDX-License-Identifier: GPL-2.0-or-later
#include "log.h"

#include "goroutines.h"
#include "overlaps.h"

enum { SPINS_BEFORE_YIELD = 200, YIELDS_BEFORE_SLEEP = 20, SLEEP_NANOSECONDS = 100000 };

ULong log_base;

static UInt pid;
static UInt lock_depth;
static ULong known_tail; /* a lower bound, so that the engine's cache line is seldom fetched */

void log_reset_process(void)
{
    pid = VG_(getpid)();
    lock_depth = 0;
}

ULong log_thread_id(void)
{
    if (!self.id)
        self.id = (ULong)pid << 32 | (UInt)VG_(gettid)();
    return self.id;
}

ULong log_author_id(void)
{
    UInt goroutine = goroutine_operations ? goroutine_thread_id() : 0;
    return goroutine ? (ULong)pid << 32 | goroutine : log_thread_id();
}

static void back_off(UInt attempt)
{
    if (attempt < SPINS_BEFORE_YIELD) {
        __builtin_ia32_pause();
    } else if (attempt < SPINS_BEFORE_YIELD + YIELDS_BEFORE_SLEEP) {
        raw_syscall(__NR_sched_yield, 0, 0, 0, 0);
    } else {
        struct vki_timespec pause = {0, SLEEP_NANOSECONDS};
        raw_syscall(__NR_nanosleep, (UWord)&pause, 0, 0, 0);
        if (raw_syscall(__NR_kill, session->engine_pid, 0, 0, 0) == -VKI_ESRCH)
            raw_syscall(__NR_exit_group, 1, 0, 0, 0);
    }
}

void log_lock(void)
{
    if (lock_depth++)
        return;
    for (UInt attempt = 0;; attempt++) {
        UInt expected = 0;
        if (__atomic_compare_exchange_n(&session->lock, &expected, pid, False, __ATOMIC_ACQUIRE,
                                        __ATOMIC_RELAXED))
            return;
        back_off(attempt);
    }
}

void log_unlock(void)
{
    if (--lock_depth == 0)
        __atomic_store_n(&session->lock, 0, __ATOMIC_RELEASE);
}

static void append(struct cl_record record, const UChar *payload)
{
    typedef ULong __attribute__((aligned(1))) unaligned_word;
    ULong at = session->head;
    ULong end = at + sizeof record + VG_ROUNDUP(record.payload_bytes, 8);
    for (UInt attempt = 0; end - known_tail > CL_RING_BYTES; attempt++) {
        back_off(attempt);
        known_tail = __atomic_load_n(&session->tail, __ATOMIC_ACQUIRE);
    }

    /* Word by word, since a record may wrap around. */
    ULong *ring = (ULong *)session->ring;
    const ULong mask = CL_RING_BYTES / 8 - 1;
    ULong word = at / 8;
    ring[word++ & mask] = *(const ULong *)&record;
    ring[word++ & mask] = record.offset;
    SizeT done = 0;
    for (; done + 8 <= record.payload_bytes; done += 8)
        ring[word++ & mask] = *(const unaligned_word *)(payload + done);
    for (UChar *rest = (UChar *)&ring[word & mask]; done < record.payload_bytes; done++)
        *rest++ = payload[done];
    __atomic_store_n(&session->head, end, __ATOMIC_RELEASE);
}

void log_event(UInt kind, UInt flags, UInt stack, ULong offset, const void *payload, SizeT bytes)
{
    if (!session->recording)
        return;
    tl_assert(bytes <= CL_PAYLOAD_MAX_BYTES);
    Bool is_end = kind == CL_THREAD_END || kind == CL_UNFENCED_END;
    ULong thread = is_end ? log_thread_id() : log_author_id();
    log_lock();
    if (session->last_thread != thread)
        append((struct cl_record){.kind = CL_THREAD, .offset = thread}, NULL);
    if (follows_registrations() && session->last_base != log_base) {
        append((struct cl_record){.kind = CL_BASE, .offset = log_base}, NULL);
        session->last_base = log_base;
    }
    append((struct cl_record){kind, flags, bytes, stack, offset}, payload);
    session->last_thread = kind == CL_THREAD_END ? 0 : thread;
    overlaps_note_event(kind, flags, offset, payload, bytes);
    log_unlock();
}

void log_text(UInt kind, const HChar *format, ...)
{
    static HChar text[2 * CL_PATH_BYTES];
    if (!follows_registrations())
        return;
    va_list arguments;
    va_start(arguments, format);
    VG_(vsnprintf)(text, sizeof text, format, arguments);
    va_end(arguments);
    log_event(kind, 0, 0, 0, text, VG_(strlen)(text));
}
