/* A log of entries of 64 to 200 bytes, each published by advancing the tail.
 *
 *   applog init POOL [BYTES]    applog run POOL [ENTRIES]    applog check POOL
 */
#include "workload.h"

enum { LOG_BYTES = 65536, ENTRY_MAX_BYTES = 200, ENTRIES_MAX = 300 };

struct log {
    volatile uint64_t tail;
    _Alignas(64) unsigned char entries[LOG_BYTES - 64];
};

/* An entry holds its length, its number and a filler that depends on both. */
static uint32_t make_entry(uint32_t number, unsigned char *entry)
{
    const uint32_t header[] = {64 + number * 53 % 137, number};
    memcpy(entry, header, sizeof header);
    for (uint32_t i = sizeof header; i < header[0]; i++)
        entry[i] = 1 + (number * 7 + i) % 255;
    return header[0];
}

static uint64_t in_whole_words(uint32_t bytes)
{
    return (bytes + 7) / 8 * 8;
}

int check_pool(const char *path)
{
    struct log *log = map_for_reading(path, LOG_BYTES);
    const uint64_t tail = log->tail;
    uint64_t checked = 0;
    int intact = tail <= sizeof log->entries - ENTRY_MAX_BYTES;
    for (uint32_t number = 0; intact && checked < tail; number++) {
        unsigned char entry[ENTRY_MAX_BYTES];
        uint32_t bytes = make_entry(number, entry);
        intact = memcmp(log->entries + checked, entry, bytes) == 0;
        checked += in_whole_words(bytes);
    }
    munmap(log, LOG_BYTES);
    return !intact || checked != tail;
}

static int append(const char *path, uint64_t entries)
{
    struct log *log = map_for_writing(path);
    for (uint32_t number = 0; number < entries && number < ENTRIES_MAX; number++) {
        unsigned char entry[ENTRY_MAX_BYTES];
        uint32_t bytes = make_entry(number, entry);
        pmem_memcpy_persist(log->entries + log->tail, entry, bytes);
        log->tail += in_whole_words(bytes);
        pmem_persist((const void *)&log->tail, sizeof log->tail);
    }
    return 0;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    if (is(argv[1], "init"))
        return create_pool(argv[2], number_or(argv[3], LOG_BYTES));
    count_call();
    return is(argv[1], "run") ? append(argv[2], number_or(argv[3], 200)) : check_pool(argv[2]);
}
