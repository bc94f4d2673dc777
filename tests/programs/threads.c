/* Threads whose interleaving matters. */
#include <sched.h>
#include <stdatomic.h>

#include "testing.h"

static word *pool;
static atomic_int is_ready, arrived;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void *publisher(void *unused)
{
    while (!is_ready)
        ;
    pool[0] = 1; /* publishes */
    persist(pool);
    return unused;
}

static int hand_over(const char *path, int persists_first)
{
    pthread_t thread;
    pool = map_pool(path);
    MUST(pool[0] == 0 && pool[LINE] == 0);
    MUST(pthread_create(&thread, NULL, publisher, NULL) == 0);
    pool[LINE] = 1; /* not yet flushed */
    if (persists_first)
        persist(&pool[LINE]);
    atomic_store_explicit(&is_ready, 1, memory_order_release);
    persist(&pool[LINE]);
    return pthread_join(thread, NULL);
}

static int early(const char *path)
{
    return hand_over(path, 0);
}

static int late(const char *path)
{
    return hand_over(path, 1);
}

static int check(const char *path)
{
    pool = map_pool(path);
    return pool[0] > pool[LINE];
}

static void *append(void *name)
{
    pthread_mutex_lock(&lock);
    arrived++;
    pthread_cond_broadcast(&changed);
    while (arrived < 3)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    for (int i = 0; i < 20; i++) {
        pthread_mutex_lock(&lock);
        word *slot = &pool[++pool[0]];
        pthread_mutex_unlock(&lock);
        *slot = (uintptr_t)name;
        persist(slot);
        if (i % 8 == 0)
            sched_yield();
    }
    return NULL;
}

static void *spin(void *unused)
{
    for (;;)
        __builtin_ia32_pause();
    return unused;
}

/* Locks, waits, joins, a fork, and a thread that is still running at the exit. */
static int crowd(const char *path)
{
    pthread_t threads[3];
    pool = map_pool(path);
    for (uintptr_t i = 0; i < 3; i++)
        MUST(pthread_create(&threads[i], NULL, append, (void *)(i + 1)) == 0);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    MUST(pthread_create(&threads[0], NULL, spin, NULL) == 0);
    if (fork() == 0) {
        in_thread(append, (void *)4);
        _exit(0);
    }
    int status;
    return wait(&status) < 0 || status != 0;
}

MAIN(CASE(early), CASE(late), CASE(check), CASE(crowd))
