/* Small protocols with their checkers. With FIXED set, each workload is its correct twin. */
#include <libpmem.h>

#include "testing.h"

enum { PAYLOAD_BYTES = 4096 };

static int fixed(void)
{
    return getenv("FIXED") != NULL;
}

static void persist_if_fixed(word *place)
{
    if (fixed())
        persist(place);
}

/* ---- A 4 KiB payload, published by a flag ---- */

static unsigned char *payload_bytes(void)
{
    static unsigned char bytes[PAYLOAD_BYTES];
    for (int i = 0; i < PAYLOAD_BYTES; i++)
        bytes[i] = 1 + i % 251;
    return bytes;
}

static int payload(const char *path)
{
    word *pool = map_pool(path);
    pmem_memcpy_nodrain((void *)(pool + LINE), payload_bytes(), PAYLOAD_BYTES); /* the payload */
    if (fixed())
        pmem_drain();
    pool[0] = 1;                   /* its flag */
    pmem_persist((void *)pool, 8); /* the flag's persist */
    return 0;
}

static int check_payload(const char *path)
{
    word *pool = map_pool(path);
    return pool[0] && memcmp((void *)(pool + LINE), payload_bytes(), PAYLOAD_BYTES) != 0;
}

/* Reads all of it before deciding, so that nothing can be pruned. */
static int check_payload_sum(const char *path)
{
    word *pool = map_pool(path);
    volatile uint64_t sum = 0;
    for (int i = 0; i < PAYLOAD_BYTES / 8; i++)
        sum += pool[LINE + i];
    return check_payload(path);
}

/* ---- An undo log that is read only while a busy flag is set ---- */

enum { BUSY = 0, LOG = LINE, DATA = 2 * LINE, LOGGED = 42 };

static int undo(const char *path)
{
    word *pool = map_pool(path);
    pool[LOG] = LOGGED;
    persist(pool + LOG);
    pool[BUSY] = 1;
    persist(pool + BUSY);
    pool[DATA] = 1;
    persist(pool + DATA);
    pool[BUSY] = 0; /* no longer busy */
    persist_if_fixed(pool + BUSY);
    pool[LOG] = 0; /* wipe the log */
    clwb(pool + BUSY);
    persist(pool + LOG);
    return 0;
}

static int check_undo(const char *path)
{
    word *pool = map_pool(path);
    return pool[BUSY] && pool[LOG] != LOGGED;
}

/* ---- Records of a flag and two fields, a line each ---- */

enum { RECORD = 3 * LINE, RECORDS = 10 };

static int many_records(const char *path)
{
    word *pool = map_pool(path);
    for (word *record = pool; record < pool + RECORDS * RECORD; record += RECORD) {
        record[LINE] = 1;     /* first field */
        record[2 * LINE] = 1; /* second field */
        clwb(record + LINE);
        clwb(record + 2 * LINE);
        if (fixed())
            sfence();
        record[0] = 1; /* the record's flag */
        persist(record);
    }
    return 0;
}

static int two_bugs(const char *path)
{
    word *first = map_pool(path);
    word *second = first + RECORD;
    first[LINE] = first[2 * LINE] = 1; /* never flushed */
    persist(first + LINE);
    persist_if_fixed(first + 2 * LINE);
    first[0] = 1; /* first flag */
    persist(first);
    second[LINE] = second[2 * LINE] = 1; /* flushed too late */
    persist(second + LINE);
    persist_if_fixed(second + 2 * LINE);
    second[0] = 1; /* second flag */
    persist(second + 2 * LINE);
    persist(second);
    return 0;
}

static __attribute__((noinline)) void set(word *place)
{
    *place = 1;
}

static int through_helper(const char *path)
{
    word *record = map_pool(path);
    set(record + LINE);
    persist(record + LINE);
    set(record + 2 * LINE); /* field by helper */
    persist_if_fixed(record + 2 * LINE);
    set(record); /* flag by helper */
    persist(record);
    return 0;
}

static int check_records(const char *path)
{
    word *pool = map_pool(path);
    for (word *record = pool; record < pool + RECORDS * RECORD; record += RECORD)
        if (record[0] && !(record[LINE] && record[2 * LINE]))
            return 1;
    return 0;
}

/* ---- Two words that must stay equal ---- */

static int in_steps(const char *path)
{
    word *pool = map_pool(path);
    pool[0] = 1; /* first step */
    persist(pool);
    pool[1] = 1; /* second step */
    persist(pool);
    return 0;
}

static int at_once(const char *path)
{
    word *pool = map_pool(path);
    __asm__ volatile("pcmpeqb %%xmm0, %%xmm0; movdqa %%xmm0, (%0)" ::"r"(pool) : "xmm0"); /* wide */
    persist(pool);
    return 0;
}

static int check_equal(const char *path)
{
    word *pool = map_pool(path);
    return pool[0] != pool[1];
}

/* ---- A pool that the workload creates and formats ---- */

enum { MAGIC = RECORDS * RECORD };

static int format(const char *path)
{
    int fd = open_pool(path, O_RDWR | O_CREAT | O_EXCL);
    MUST(ftruncate(fd, PAGE) == 0);
    word *pool = map_pool(path);
    pool[MAGIC] = 1; /* the magic number */
    if (!getenv("HASTY"))
        persist(pool + MAGIC);
    if (getenv("FORGETFUL"))
        return 0;
    pool[LINE] = pool[2 * LINE] = 1; /* fields of a new pool */
    persist_if_fixed(pool + LINE);
    persist_if_fixed(pool + 2 * LINE);
    pool[0] = 1;
    return fsync(fd);
}

static int check_formatted(const char *path)
{
    return lseek(open_pool(path, O_RDONLY), 0, SEEK_END) < PAGE || !map_pool(path)[MAGIC] ||
           check_records(path);
}

/* ---- A deposit that recovery finishes ---- */

enum { PENDING = 0, BALANCE = LINE, AMOUNT = 5 };

static int deposit(const char *path)
{
    word *pool = map_pool(path);
    pool[PENDING] = 1;
    persist(pool + PENDING);
    return 0;
}

static int recover_deposit(const char *path)
{
    word *pool = map_pool(path);
    if (pool[PENDING]) {
        pool[BALANCE] = fixed() ? AMOUNT : pool[BALANCE] + AMOUNT; /* pay in */
        persist(pool + BALANCE);
        pool[PENDING] = 0;
        persist(pool + PENDING);
    }
    return pool[BALANCE] != 0 && pool[BALANCE] != AMOUNT;
}

/* ---- A word that only a second recovery reads ---- */

enum { STARTED = 2 * LINE, SCRATCH = 3 * LINE, USES = 4 * LINE };

static int leave_scratch(const char *path)
{
    word *pool = map_pool(path);
    pool[USES] = 1;
    pool[SCRATCH] = 7;
    pool[SCRATCH] = 0;
    return 0;
}

static int recover_scratch(const char *path)
{
    word *pool = map_pool(path);
    if (pool[USES] > 1)
        return 1;
    if (pool[STARTED])
        return pool[SCRATCH] == 7;
    pool[SCRATCH] = 0;
    persist_if_fixed(pool + SCRATCH);
    pool[STARTED] = 1;
    persist(pool + STARTED);
    return 0;
}

MAIN(CASE(payload), CASE(check_payload), CASE(check_payload_sum), CASE(undo), CASE(check_undo),
     CASE(many_records), CASE(two_bugs), CASE(through_helper), CASE(check_records), CASE(in_steps),
     CASE(at_once), CASE(check_equal), CASE(format), CASE(check_formatted), CASE(deposit),
     CASE(recover_deposit), CASE(leave_scratch), CASE(recover_scratch))
