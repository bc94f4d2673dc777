/* More threads wait for one lock than a process has thread slots. Then its holder is killed.
 *
 *     crowd POOL
 */
#include <pthread.h>

#include "common.h"

#define THREADS 600

static int file;
static pthread_barrier_t started;

static void stop(int number __attribute__((unused)))
{
    raise(SIGSTOP);
}

static void *append(void *unused)
{
    pthread_barrier_wait(&started);
    CHECK(simurgh_write(volume, file, "x", 1) == 1);
    return unused;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    OK(simurgh_mount(argv[1], NULL, &volume, NULL));
    file = OK(simurgh_open(volume, ROOT, "f", O_CREAT | O_WRONLY | O_APPEND, 0644));
    pid_t holder = fork_child();
    if (holder == 0) {
        /* The library faults on the buffer, with the file's lock held. */
        signal(SIGSEGV, stop);
        simurgh_write(volume, file, mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                      1);
        _exit(1);
    }
    CHECK(WIFSTOPPED(status_of(holder)));

    pthread_t threads[THREADS];
    struct simurgh_waits waits = {0};
    pthread_barrier_init(&started, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, append, NULL) == 0);
    while (waits.timeouts < 5UL * THREADS) {
        usleep(1000);
        simurgh_get_waits(volume, &waits);
    }
    OK(kill(holder, SIGKILL));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK(simurgh_lseek(volume, file, 0, SEEK_END) == THREADS);
    unmount_and_check(argv[1]);
    return 0;
}
