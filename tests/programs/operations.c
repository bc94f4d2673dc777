/* Marked operations on slots of a flag and a value, a line each. MODE says how `insert` errs. */
#include <setjmp.h>
#include <valgrind/valgrind.h>

#include "crashline.h"
#include "testing.h"

#define NOT_INLINED __attribute__((noinline, used))
#define PMDK_MARKER(text) VALGRIND_DO_CLIENT_REQUEST_STMT(0x5043001e, text, 0, 0, 0, 0)

enum { SLOT = 2 * LINE, SLOTS = 4 };

static int mode_is(const char *name)
{
    const char *mode = getenv("MODE");
    return mode && strcmp(mode, name) == 0;
}

NOT_INLINED void insert(word *slot, uint64_t value)
{
    int unordered = mode_is("unordered");
    int unflushed = mode_is("unflushed");
    slot[LINE] = value; /* the value */
    if (!unordered)
        persist(slot + LINE);
    slot[0] = 1; /* the flag */
    clwb(slot + LINE);
    if (!unflushed)
        persist(slot);
}

static int dump(const char *path)
{
    word *pool = map_pool(path);
    for (int i = 0; i < SLOTS; i++)
        if (pool[i * SLOT])
            printf("slot %d: %lu\n", i, pool[i * SLOT + LINE]);
    return 0;
}

static int plain(const char *path)
{
    word *pool = map_pool(path);
    for (int i = 0; i < 3; i++)
        insert(pool + i * SLOT, 10 + i);
    return 0;
}

static int by_header(const char *path)
{
    word *pool = map_pool(path);
    for (int i = 0; i < 3; i++) {
        CRASHLINE_OP_BEGIN("insert");
        CRASHLINE_OP_BEGIN("inner");
        CRASHLINE_OP_END();
        insert(pool + i * SLOT, 10 + i);
        CRASHLINE_OP_END();
    }
    return 0;
}

static int by_pmdk(const char *path)
{
    word *pool = map_pool(path);
    for (int i = 0; i < 3; i++) {
        PMDK_MARKER("insert.BEGIN");
        PMDK_MARKER("just a remark");
        insert(pool + i * SLOT, 10 + i);
        PMDK_MARKER("insert.END");
    }
    return 0;
}

static jmp_buf escape;

NOT_INLINED void finish(word *pool, int jump)
{
    pool[1] = 2;
    if (jump)
        longjmp(escape, 1);
}

/* Recurses, and then ends in a tail call. */
NOT_INLINED void nested(word *pool, int depth, int jump)
{
    if (depth > 0)
        nested(pool, depth - 1, 0);
    pool[0] = 1;
    finish(pool, jump);
}

static int unwinding(const char *path)
{
    word *pool = map_pool(path);
    volatile int depth = 1;
    nested(pool, depth, 0);
    pool[2] = 3;
    if (!setjmp(escape))
        nested(pool, depth - 1, depth);
    pool[2] = 4;
    return 0;
}

static inline __attribute__((always_inline)) void sometimes_inlined(word *pool)
{
    pool[0]++;
}

static int partly_inlined(const char *path)
{
    void (*volatile indirect)(word *) = sometimes_inlined;
    word *pool = map_pool(path);
    indirect(pool);
    sometimes_inlined(pool);
    return 0;
}

static void *inner_operation(void *pool)
{
    CRASHLINE_OP_BEGIN("inner");
    insert((word *)pool + (mode_is("tangled") ? 0 : SLOT), 11);
    CRASHLINE_OP_END();
    return NULL;
}

/* A second thread's whole operation lies within the first's. */
static int overlapping(const char *path)
{
    word *pool = map_pool(path);
    CRASHLINE_OP_BEGIN("outer");
    if (mode_is("tangled"))
        insert(pool, 9);
    in_thread(inner_operation, pool);
    insert(pool, 10);
    CRASHLINE_OP_END();
    return 0;
}

static int unended(const char *path)
{
    CRASHLINE_OP_BEGIN("forgotten");
    return by_header(path);
}

static volatile int has_begun;

static void *forget_the_end(void *unused)
{
    CRASHLINE_OP_BEGIN("forgotten");
    has_begun = 1;
    while (mode_is("running"))
        pause();
    return unused;
}

/* A child leaves an operation open in the way that MODE names. Most ways never map the pool. */
static int left_open(const char *path)
{
    uint64_t one = 1;
    pthread_t thread;
    int fd = open_pool(path, O_RDWR);
    CRASHLINE_OP_BEGIN("insert");
    MUST(pwrite(fd, &one, sizeof one, 0) == sizeof one && fsync(fd) == 0);
    CRASHLINE_OP_END();
    if (fork() != 0)
        return wait(NULL) < 0;
    if (mode_is("returns")) {
        in_thread(forget_the_end, NULL);
        raise(SIGKILL);
    }
    if (mode_is("running")) {
        MUST(pthread_create(&thread, NULL, forget_the_end, NULL) == 0);
        while (!has_begun)
            usleep(1000);
        return 0;
    }
    forget_the_end(NULL);
    if (mode_is("exec"))
        execl("/bin/true", "true", NULL);
    if (mode_is("terminated"))
        map_pool(path);
    return mode_is("exits") ? 0 : raise(mode_is("killed") ? SIGKILL : SIGTERM);
}

static void *append_second(void *pool)
{
    CRASHLINE_OP_BEGIN("append");
    insert((word *)pool + SLOT, 11);
    ((word *)pool)[0] = 1; /* also publishes the first slot, which is still empty */
    persist(pool);
    CRASHLINE_OP_END();
    return NULL;
}

/* The second operation leans on the first, whose bytes it does not overwrite. */
static int dependent(const char *path)
{
    word *pool = map_pool(path);
    CRASHLINE_OP_BEGIN("append");
    in_thread(append_second, pool);
    pool[LINE] = 10;
    persist(pool + LINE);
    CRASHLINE_OP_END();
    return 0;
}

MAIN(CASE(unended), CASE(left_open), CASE(dependent), CASE(dump), CASE(plain), CASE(by_header),
     CASE(by_pmdk), CASE(unwinding), CASE(partly_inlined), CASE(overlapping))
