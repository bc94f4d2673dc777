/* SmartCon's device monitor and system monitor, in shared DRAM. Waiters keep them up to date, so
 * they cost nothing while nobody waits. A lost or stale figure costs only time. */
#include <stdlib.h>
#include <sys/syscall.h>

#include "monitors.h"

#define WINDOW_NS 100000000UL
/* SmartCon probes this range of sizes, and found that threshold for its fast devices. */
#define SMALLEST_PROBE_BYTES (4UL << 10)
#define LARGEST_PROBE_BYTES (512UL << 10)
#define FIRST_THRESHOLD_BYTES (64UL << 10)
#define FIRST_SWITCH_NS 10000UL
#define MIN_SWITCH_NS 1000UL
#define MAX_SWITCH_NS 50000UL
#define STAT_FIELDS 8

/* Falls quickly and rises slowly, since a preempted thread gives a sample that is far too long. */
static void update_estimate(uint64_t *estimate, uint64_t sample)
{
    uint64_t old = LOAD(*estimate);
    uint64_t next = !old           ? sample
                    : sample < old ? (old + sample) / 2
                                   : MIN(sample, old + old / 16 + 1);
    if (next != old)
        STORE(*estimate, next);
}

uint64_t device_switch_ns(const struct simurgh *v)
{
    uint64_t measured = LOAD(v->shared->monitors.switch_ns);
    return measured ? measured : FIRST_SWITCH_NS;
}

void device_note_switch(struct simurgh *v, uint64_t ns)
{
    update_estimate(&v->shared->monitors.switch_ns, MIN(MAX(ns, MIN_SWITCH_NS), MAX_SWITCH_NS));
}

/* Times the program's own writes. A probe would change the pool, and so its crash states. */
void device_note_write(struct simurgh *v, uint64_t bytes, uint64_t ns)
{
    struct monitors *monitors = &v->shared->monitors;
    STORE(monitors->wants_sample, 0);
    update_estimate(&monitors->block_ns, MAX(ns / blocks_for(bytes), 1));
}

/* The size of a write that takes as long as waking a sleeper does. */
static uint64_t threshold_bytes(const struct simurgh *v)
{
    uint64_t block_ns = LOAD(v->shared->monitors.block_ns);
    if (!block_ns)
        return v->pool.by_page ? 0 : FIRST_THRESHOLD_BYTES;
    return device_switch_ns(v) * BLOCK_BYTES / block_ns;
}

uint64_t device_threshold(struct simurgh *v, uint64_t now)
{
    struct monitors *monitors = &v->shared->monitors;
    if (now - LOAD(monitors->asked_ns) >= WINDOW_NS) {
        STORE(monitors->asked_ns, now);
        STORE(monitors->wants_sample, 1);
    }
    return threshold_bytes(v);
}

enum simurgh_device device_class(uint64_t threshold)
{
    return threshold < SMALLEST_PROBE_BYTES  ? SIMURGH_MAINSTREAM
           : threshold < LARGEST_PROBE_BYTES ? SIMURGH_FAST
                                             : SIMURGH_VERY_FAST;
}

/* Bypasses the preload layer, which would route the path and let the thread be cancelled. */
static long kernel_call(long number, long a, long b, long c)
{
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
}

static bool read_ticks(uint64_t *busy, uint64_t *total)
{
    char text[256] = "";
    long fd = kernel_call(SYS_openat, AT_FDCWD, (long)"/proc/stat", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    long size = kernel_call(SYS_read, fd, (long)text, sizeof text - 1);
    kernel_call(SYS_close, fd, 0, 0);
    if (size <= 0 || strncmp(text, "cpu ", 4) != 0)
        return false;
    char *next = text + 4;
    *busy = *total = 0;
    for (int field = 0; field < STAT_FIELDS; field++) {
        uint64_t ticks = strtoul(next, &next, 10);
        bool idle = field == 3 || field == 4;
        *total += ticks;
        *busy += idle ? 0 : ticks;
    }
    return true;
}

/* Time spent spinning does not count as load, or spinning would rule itself out. If nobody waited
 * for a whole window there is no figure, and the machine counts as idle until the next one ends. */
static void end_window(struct monitors *monitors, uint64_t window_ns)
{
    uint64_t busy, total, spun_ns = LOAD(monitors->spun_ns);
    if (!read_ticks(&busy, &total))
        return;
    int64_t percent = 0;
    if (window_ns < 2 * WINDOW_NS && total > monitors->total_ticks)
        percent =
            (int64_t)(100 * (busy - monitors->busy_ticks) / (total - monitors->total_ticks) -
                      100 * (spun_ns - monitors->spun_before_ns) / window_ns / monitors->cores);
    monitors->busy_ticks = busy;
    monitors->total_ticks = total;
    monitors->spun_before_ns = spun_ns;
    STORE(monitors->cpu_percent, MIN(MAX(percent, 0), 100));
}

/* Busy means that there is no whole core to spare for spinning. */
bool system_is_busy(struct simurgh *v, uint64_t now)
{
    struct monitors *monitors = &v->shared->monitors;
    uint64_t began = LOAD(monitors->window_began_ns);
    if (now > began + WINDOW_NS && SWAP_IF(monitors->window_began_ns, began, now))
        end_window(monitors, now - began);
    return LOAD(monitors->cpu_percent) >= 100 - 100 / monitors->cores;
}

void simurgh_get_waits(struct simurgh *v, struct simurgh_waits *waits)
{
    ENTRY(v);
    const struct monitors *monitors = &v->shared->monitors;
    *waits = (struct simurgh_waits){
        .spun_out = LOAD(monitors->spun_out),
        .sleeps = LOAD(monitors->sleeps),
        .timeouts = LOAD(monitors->timeouts),
        .device = device_class(threshold_bytes(v)),
        .threshold_bytes = threshold_bytes(v),
        .block_ns = LOAD(monitors->block_ns),
        .switch_ns = LOAD(monitors->switch_ns),
        .cpu_percent = LOAD(monitors->cpu_percent),
    };
    for (int i = 0; i < SIMURGH_DECISIONS; i++)
        waits->decisions[i] = LOAD(monitors->decisions[i]);
}
