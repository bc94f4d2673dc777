/* Processes that contend for one lock for a while.
 *
 *     waiting_bench POOL POLICY metadata|write PROCESSES MILLISECONDS
 *
 * Prints the operations, the seconds, the CPU seconds and the context switches. The first
 * quarter of a second is not counted, so that the monitors have had two windows. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "simurghfs.h"

enum { WRITE_BYTES = 1 << 20, WARM_UP_US = 250000 };
enum phase { WARMING, COUNTING, OVER };

static struct {
    _Atomic enum phase phase;
    _Alignas(64) atomic_long operations, cpu_us, switches;
} *tally;

static long must(long result)
{
    if (result < 0) {
        fprintf(stderr, "%s\n", strerror((int)-result));
        exit(1);
    }
    return result;
}

static void add_usage(long sign)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    tally->cpu_us += sign * ((usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 +
                             usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
    tally->switches += sign * (usage.ru_nvcsw + usage.ru_nivcsw);
}

/* Either makes and removes a name of one file, which needs that file's lock, or overwrites it. */
static long operate_during(enum phase phase, struct simurgh *volume, int file, const char *name)
{
    static char data[WRITE_BYTES];
    long count = 0;
    for (; tally->phase == phase; count += name ? 2 : 1) {
        if (name) {
            must(simurgh_link(volume, AT_FDCWD, "f", AT_FDCWD, name, 0));
            must(simurgh_unlink(volume, AT_FDCWD, name, 0));
        } else {
            must(simurgh_pwrite(volume, file, data, sizeof data, 0));
        }
    }
    return count;
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    if (argc != 6)
        return 2;
    struct simurgh *volume = NULL;
    struct simurgh_options options = {.wait = strtol(argv[2], NULL, 10)};
    must(simurgh_mount(argv[1], &options, &volume, NULL));
    int file = (int)must(simurgh_open(volume, AT_FDCWD, "f", O_CREAT | O_RDWR, 0600));
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (long number = strtol(argv[4], NULL, 10); number > 0; number--) {
        if (fork() != 0)
            continue;
        char text[24];
        snprintf(text, sizeof text, "%ld", number);
        const char *name = strcmp(argv[3], "metadata") == 0 ? text : NULL;
        operate_during(WARMING, volume, file, name);
        add_usage(-1);
        tally->operations += operate_during(COUNTING, volume, file, name);
        add_usage(1);
        _exit(0);
    }
    usleep(WARM_UP_US);
    double began = seconds();
    tally->phase = COUNTING;
    usleep(1000 * strtol(argv[5], NULL, 10));
    tally->phase = OVER;
    double took = seconds() - began;
    int status = 0, failed = 0;
    while (wait(&status) > 0)
        failed |= status;
    struct simurgh_waits waits;
    simurgh_get_waits(volume, &waits);
    printf("%ld %f %f %ld\n", tally->operations, took, (double)tally->cpu_us / 1e6,
           tally->switches);
    for (size_t i = 0; i < sizeof waits / sizeof(uint64_t); i++)
        printf("%lu ", ((const uint64_t *)&waits)[i]);
    return failed != 0;
}
