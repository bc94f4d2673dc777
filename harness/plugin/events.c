#include "events.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "event_kinds.h"
#include "stacks.h"

enum { LINE_BYTES = 64, FRAMES_MAX = 32 };
/* Beside the kinds of event_kinds.h. */
enum { LOG_BOUNDARY = 100, LOG_MISSED_FLUSH = 101 };

/* In the log, the head is followed by so many frames and so many bytes of payload. */
struct record {
    struct head {
        uint8_t kind, flags;
        uint16_t frame_count;
        uint32_t payload_bytes;
        uint64_t offset;
    } head;
    uint64_t frames[FRAMES_MAX];
};

static FILE *log_file;
static const uint8_t *volume;
static uint64_t volume_bytes, volume_start;
static enum { BEFORE_BOUNDARY, LOCATING, RECORDING } phase;
static bool awaits_fence;
static uint64_t awaiting_stack; /* of the last flush or non-temporal store */

/* The last store, which the next may still extend: all iterations of a `rep` are one store (P3),
 * and so may the non-temporal stores of one copy be, since they have no order (P7). */
static struct {
    struct record record;
    uint8_t payload[CL_PAYLOAD_MAX_BYTES];
    enum effect effect; /* NO_EFFECT once it cannot be extended */
    uint64_t call;
} last;

bool events_open(const char *log_path, const char *backing_path, uint64_t volume_offset)
{
    const int backing = open(backing_path, O_RDONLY | O_CLOEXEC);
    if (backing < 0)
        return false;
    volume_bytes = lseek(backing, 0, SEEK_END) - volume_offset;
    volume = mmap(NULL, volume_bytes, PROT_READ, MAP_SHARED, backing, (off_t)volume_offset);
    close(backing);
    log_file = fopen(log_path, "we");
    return volume != MAP_FAILED && log_file;
}

static void begin_record(struct record *record, struct head head, uint64_t pc)
{
    const bool is_in_kernel = pc >> 63;
    record->head = head;
    record->frames[0] = pc;
    record->head.frame_count =
        1 + (is_in_kernel ? stacks_callers(record->frames + 1, FRAMES_MAX - 1) : 0);
}

/* The host notices a log that ends too soon. */
static void write_record(const struct record *record, const uint8_t *payload)
{
    fwrite_unlocked(&record->head, sizeof record->head, 1, log_file);
    fwrite_unlocked(record->frames, sizeof *record->frames, record->head.frame_count, log_file);
    fwrite_unlocked(payload, 1, record->head.payload_bytes, log_file);
}

static void end_store(void)
{
    if (last.record.head.payload_bytes > 0)
        write_record(&last.record, last.payload);
    last.record.head.payload_bytes = 0;
    last.effect = NO_EFFECT;
}

static void write_event(uint8_t kind, uint8_t flags, uint64_t offset, uint64_t pc)
{
    end_store();
    struct record record;
    begin_record(&record, (struct head){.kind = kind, .flags = flags, .offset = offset}, pc);
    write_record(&record, last.payload);
}

static void await_fence(void)
{
    awaits_fence = true;
    awaiting_stack = stacks_current_stack();
}

static bool extends_last_store(uint64_t offset, enum effect effect, uint64_t pc)
{
    const struct head *head = &last.record.head;
    const bool is_alike =
        effect == NON_TEMPORAL_STORE || (effect == REPEATED_STORE && pc == last.record.frames[0]);
    return is_alike && effect == last.effect && offset == head->offset + head->payload_bytes &&
           stacks_current_call() == last.call;
}

void events_store(uint64_t physical, size_t bytes, enum effect effect, uint64_t pc, bool continues)
{
    const bool is_non_temporal = effect == NON_TEMPORAL_STORE;
    if (phase == LOCATING && is_non_temporal) {
        volume_start = physical;
        phase = RECORDING;
    }
    const uint64_t offset = physical - volume_start;
    if (phase != RECORDING || offset >= volume_bytes)
        return;
    struct head *head = &last.record.head;
    const bool extends = extends_last_store(offset, effect, pc);
    if (!extends || head->payload_bytes + bytes > sizeof last.payload) {
        const bool is_joined = extends || (continues && head->payload_bytes > 0);
        const uint8_t flags = (is_non_temporal ? CL_STORE_NON_TEMPORAL : 0) |
                              (effect == LOCKED_STORE ? CL_STORE_ATOMIC : 0) |
                              (is_joined ? CL_STORE_JOINED : 0);
        end_store();
        begin_record(&last.record, (struct head){CL_STORE, flags, .offset = offset}, pc);
        last.effect = effect;
        last.call = stacks_current_call();
    }
    memcpy(last.payload + head->payload_bytes, volume + offset, bytes);
    head->payload_bytes += bytes;
    if (is_non_temporal)
        await_fence();
}

/* An interrupt may run the same instruction in the middle of the repetition. */
void events_end_repetition(void)
{
    if (last.effect == REPEATED_STORE && stacks_current_call() == last.call)
        last.effect = NO_EFFECT;
}

void events_flush(uint64_t physical, uint8_t flags, uint64_t pc)
{
    const uint64_t offset = physical - volume_start;
    if (phase != RECORDING || offset >= volume_bytes)
        return;
    write_event(CL_FLUSH, flags, offset - offset % LINE_BYTES, pc);
    await_fence();
}

/* The locks of an interrupt, or of a task that happens to run, must not stand in for a fence that
 * the code lacks. A task that goes to sleep takes a lock itself. */
void events_fence(uint8_t flags, uint64_t pc)
{
    if (awaits_fence && (flags != CL_LOCKED || (stacks_current_stack() == awaiting_stack &&
                                                !stacks_within_call_by_chance()))) {
        write_event(CL_FENCE, flags, 0, pc);
        awaits_fence = false;
    }
}

void events_write_back_all(uint64_t pc)
{
    write_event(CL_SYNC, CL_MSYNC, 0, pc);
}

void events_boundary(void)
{
    if (phase == BEFORE_BOUNDARY)
        phase = LOCATING;
    write_event(LOG_BOUNDARY, 0, 0, 0);
    fflush(log_file);
}

void events_missed_flush(uint64_t pc)
{
    write_event(LOG_MISSED_FLUSH, 0, 0, pc);
}
