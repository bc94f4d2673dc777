/* Two processes each move one unit between two counters in a pool, under a lock.
 *
 *   survivors POOL create LOCK     LOCK is plain, robust, spin, trusting, beside or undoing
 *   survivors POOL work [alone | tied | dismissed]
 *   survivors POOL abandon         exits with the lock held
 *   survivors POOL check           takes the lock too
 *   survivors POOL crowd           threads, processes and programs that pause, for schedules
 *
 * `trusting` is a robust mutex whose next holder follows a pointer of the dead one's. `beside` is a
 * robust mutex in the file `lock`, and so is `undoing`, whose next holder undoes even a whole move.
 *
 * With `tied` the parent moves, and its child has asked to end with it. With `dismissed` it tells
 * a child to end, whose handler faults if the move was cut short.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TOTAL = 10, PAGE = 4096 };

static struct pool {
    pthread_mutex_t mutex;
    char kind[16];
    volatile int spin;
    volatile long from, to;
    long *volatile undo;
    volatile long log_length, log[200];
} *pool;
static pthread_mutex_t *mutex;

static void *map(const char *path, int flags)
{
    int fd = open(path, O_RDWR | flags, 0600);
    if (fd < 0 || (flags && ftruncate(fd, PAGE) != 0))
        exit(9);
    return mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

static int is(const char *kind)
{
    return strcmp(pool->kind, kind) == 0;
}

static void lock(void)
{
    if (is("spin")) {
        while (pool->spin || __sync_lock_test_and_set(&pool->spin, 1)) { /* spins */
        }
    } else if (pthread_mutex_lock(mutex) == EOWNERDEAD) { /* locks */
        if (is("trusting"))
            pool->from = *pool->undo; /* follows */
        if (!is("undoing"))
            pool->to = TOTAL - pool->from;
        else if (pool->from < TOTAL)
            pool->from++;
        pthread_mutex_consistent(mutex);
    }
}

static void unlock(void)
{
    if (is("spin"))
        pool->spin = 0;
    else
        pthread_mutex_unlock(mutex);
}

static int move(void)
{
    lock();
    pool->from--; /* takes */
    pool->to++;   /* gives */
    unlock();
    return 0;
}

static void *append(void *name)
{
    for (int i = 0; i < 10; i++) {
        lock();
        pool->log[pool->log_length++] = (long)name;
        __builtin_ia32_sfence();
        unlock();
        if (i == 5 && (long)name == 1)
            usleep(500);
    }
    return NULL;
}

static int crowd(char **argv)
{
    pid_t child;
    pthread_t thread;
    if (posix_spawn(&child, argv[0], NULL, NULL, (char *[]){argv[0], argv[1], "one", NULL},
                    environ))
        return 1;
    long name = fork() == 0 ? 2 : 4;
    pthread_create(&thread, NULL, append, (void *)(name + 1));
    append((void *)name);
    pthread_join(thread, NULL);
    while (wait(NULL) > 0)
        continue;
    return 0;
}

static void on_dismissal(int signal)
{
    _exit(pool->from + pool->to == TOTAL ? 0 : (int)*pool->undo); /* faults */
}

static int with_idle_child(int is_tied)
{
    int ready[2];
    if (pipe(ready) != 0)
        return 1;
    pid_t idle = fork();
    if (idle == 0) {
        if (is_tied)
            prctl(PR_SET_PDEATHSIG, SIGTERM);
        else
            signal(SIGTERM, on_dismissal);
        close(ready[1]);
        for (;;)
            pause();
    }
    close(ready[1]);
    if (read(ready[0], ready, 1) != 0)
        return 1;
    if (is_tied)
        move();
    else if (fork() == 0)
        return move();
    else
        wait(NULL);
    kill(idle, SIGTERM);
    return wait(NULL) != idle;
}

static int create(void)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    if (!is("plain"))
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pool->from = TOTAL;
    return pthread_mutex_init(mutex, &attributes);
}

int main(int argc, char **argv)
{
    int creation = strcmp(argv[2], "create") == 0 ? O_CREAT | O_TRUNC : 0;
    pool = map(argv[1], creation);
    if (creation)
        strcpy(pool->kind, argv[3]);
    mutex = is("beside") || is("undoing") ? map("lock", creation) : &pool->mutex;
    if (creation)
        return create();
    if (strcmp(argv[2], "crowd") == 0)
        return crowd(argv);
    if (strcmp(argv[2], "one") == 0)
        return append((void *)1) != NULL;
    if (strcmp(argv[2], "abandon") == 0) {
        lock();
        return 0;
    }
    if (strcmp(argv[2], "check") == 0) {
        lock();
        int is_broken = pool->from + pool->to != TOTAL;
        unlock();
        return is_broken;
    }
    if (argc > 3 && strcmp(argv[3], "alone") != 0)
        return with_idle_child(strcmp(argv[3], "tied") == 0);
    if (argc > 3 || fork() == 0 || fork() == 0)
        return move();
    while (wait(NULL) > 0)
        continue;
    return 0;
}
