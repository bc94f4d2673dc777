/* Threads and processes that share the pool. */
#include <errno.h>

#include "testing.h"

enum { INCREMENTS = 20000 };

static void *count(void *pool)
{
    for (int i = 0; i < INCREMENTS; i++)
        __atomic_fetch_add((word *)pool, 1, __ATOMIC_SEQ_CST);
    return NULL;
}

static int counter(const char *path)
{
    count((void *)map_pool(path));
    return 0;
}

/* Two threads, a forked child and a new program all count in one word at once. */
static int racing(const char *path)
{
    word *pool = map_pool(path);
    if (fork() == 0)
        _exit(execl(program_invocation_name, "processes", path, "counter", NULL));
    if (fork() == 0)
        _exit(counter(path));
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, count, (void *)pool) == 0);
    count((void *)pool);
    pthread_join(thread, NULL);
    while (wait(NULL) > 0)
        ;
    return pool[0] != 4 * INCREMENTS;
}

static pid_t start_busy_child(word *pool)
{
    uint64_t before = pool[0];
    pid_t child = fork();
    if (child == 0)
        for (;;)
            pool[0]++;
    while (pool[0] < before + 100)
        usleep(100);
    return child;
}

/* The child holds the recorder's lock most of the time. */
static int killing(const char *path)
{
    word *pool = map_pool(path);
    for (int i = 0; i < 20; i++) {
        pid_t child = start_busy_child(pool);
        kill(child, SIGSTOP);
        pool[LINE]++;
        kill(child, SIGCONT);
        usleep(200);
        kill(child, SIGKILL);
        pool[LINE]++;
        waitpid(child, NULL, 0);
    }
    return 0;
}

static int orphan(const char *path)
{
    word *pool = map_pool(path);
    if (fork() == 0) {
        setsid();
        usleep(300000);
        pool[0] = 1;
    }
    return 0;
}

/* P10: the child's flush is never fenced, and its exit is no fence. */
static int dying_flusher(const char *path)
{
    word *pool = map_pool(path);
    if (fork() == 0) {
        pool[0] = 1;
        clwb(pool);
        syscall(SYS_exit_group, 0);
    }
    wait(NULL);
    sfence();
    pool[LINE] = 1;
    return 0;
}

static __attribute__((noinline)) void put(word *place)
{
    *place = 1; /* inside put */
}

/* One instruction at one stack pointer, reached from two places. */
static int callers(const char *path)
{
    word *pool = map_pool(path);
    for (volatile int i = 0; i < 2; i++) {
        put(pool);     /* first caller */
        put(pool + 1); /* second caller */
    }
    return 0;
}

MAIN(CASE(counter), CASE(racing), CASE(killing), CASE(orphan), CASE(dying_flusher), CASE(callers))
