/* The operation `derive` runs within `set`, in another thread or process, and stores a value that
 * it may have read from `set`. HOW says in which way. */
#include "crashline.h"
#include "testing.h"

static word *source, *derived;
static int pool_fd;

static int how(const char *name)
{
    const char *chosen = getenv("HOW");
    return chosen && strcmp(chosen, name) == 0;
}

static void *derive(void *unused)
{
    uint64_t value = 5;
    CRASHLINE_OP_BEGIN("derive");
    if (how("pread"))
        MUST(pread(pool_fd, &value, sizeof value, 0) == sizeof value);
    else if (how("neighbour"))
        value += source[1];
    else if (!how("independent") && !how("reads_last"))
        value = *source;
    if (how("flushes"))
        persist(source);
    *derived = value * 3;
    persist(derived);
    if (how("reads_last"))
        value = *source;
    CRASHLINE_OP_END();
    return unused;
}

static int work(const char *path)
{
    pool_fd = open_pool(path, O_RDONLY);
    source = map_pool(path);
    derived = source + LINE;
    CRASHLINE_OP_BEGIN("set");
    *source = 5;
    if (!how("process"))
        in_thread(derive, NULL);
    else if (fork() == 0)
        _exit(derive(NULL) != NULL);
    wait(NULL);
    persist(source);
    CRASHLINE_OP_END();
    return 0;
}

static int dump(const char *path)
{
    word *pool = map_pool(path);
    return printf("source %lu\nderived %lu\n", pool[0], pool[LINE]) < 0;
}

MAIN(CASE(work), CASE(dump))
