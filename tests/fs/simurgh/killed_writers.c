/* Writers append numbered records to one file, and are killed at random and replaced.
 *
 *     killed_writers POOL KILLS one|several
 *
 * With "several", each writer is process 1 of a PID namespace of its own, so all have one thread
 * id. Prints the number of acknowledged records.
 */
#include <sched.h>

#include "common.h"

#define WRITERS 4
#define KILLS_BETWEEN_CHECKS 50

struct record {
    uint32_t writer, number;
};

/* For each writer since the last check, the number of its last append that returned. */
static volatile uint32_t *acknowledged;
static int own_namespace = -1;

static _Noreturn void write_records(uint32_t writer)
{
    static const char data[5000];
    char name[20];
    sprintf(name, "new%u", writer % WRITERS);
    int log = OK(simurgh_open(volume, ROOT, "log", O_WRONLY | O_APPEND, 0));
    for (struct record record = {writer, 1};; record.number++) {
        CHECK(simurgh_write(volume, log, &record, sizeof record) == sizeof record);
        acknowledged[writer] = record.number;
        if (record.number % 16)
            continue;
        int file = OK(simurgh_open(volume, ROOT, name, O_CREAT | O_WRONLY | O_TRUNC, 0644));
        CHECK(simurgh_write(volume, file, data, sizeof data) == sizeof data);
        OK(simurgh_close(volume, file));
        int error = simurgh_rename(volume, ROOT, name, ROOT, "current", 0);
        CHECK(error == 0 || error == -ENOENT);
    }
}

/* Half of the writers inherit the mount, and half make their own. */
static pid_t start(const char *pool, uint32_t writer)
{
    if (own_namespace >= 0) {
        OK(setns(own_namespace, CLONE_NEWPID));
        OK(unshare(CLONE_NEWPID));
    }
    acknowledged[writer] = 0;
    pid_t child = fork_child();
    if (child)
        return child;
    CHECK((getpid() == 1) == (own_namespace >= 0));
    if (writer % 2) {
        simurgh_unmount(volume);
        OK(simurgh_mount(pool, NULL, &volume, NULL));
    }
    write_records(writer);
}

static void end(pid_t writer)
{
    OK(kill(writer, SIGKILL));
    CHECK(status_of(writer) == SIGKILL);
}

/* Each writer's records are there in order, up to its last acknowledged one or the next. */
static long check_log(int log, uint32_t writers)
{
    uint32_t last[WRITERS + KILLS_BETWEEN_CHECKS] = {0};
    struct record records[512];
    long total = 0;
    for (ssize_t size; (size = OK(simurgh_read(volume, log, records, sizeof records)));) {
        CHECK(size % sizeof *records == 0);
        for (size_t i = 0; i < size / sizeof *records; i++)
            CHECK(records[i].writer < writers && records[i].number == ++last[records[i].writer]);
    }
    for (uint32_t writer = 0; writer < writers; writer++) {
        CHECK(last[writer] - acknowledged[writer] <= 1);
        total += acknowledged[writer];
    }
    return total;
}

static long kill_and_check(const char *pool, uint64_t *seed)
{
    pid_t children[WRITERS];
    uint32_t started = 0;
    OK(simurgh_mount(pool, NULL, &volume, NULL));
    int log = OK(simurgh_open(volume, ROOT, "log", O_CREAT | O_RDWR | O_TRUNC, 0644));
    for (; started < WRITERS; started++)
        children[started] = start(pool, started);
    for (; started < WRITERS + KILLS_BETWEEN_CHECKS; started++) {
        pid_t *victim = &children[below(seed, WRITERS)];
        usleep(below(seed, 1000));
        end(*victim);
        *victim = start(pool, started);
    }
    for (int i = 0; i < WRITERS; i++)
        end(children[i]);
    long total = check_log(log, started);
    unmount_and_check(pool);
    return total;
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    uint64_t seed = 1;
    long total = 0;
    acknowledged = shared_memory((WRITERS + KILLS_BETWEEN_CHECKS) * sizeof *acknowledged);
    if (strcmp(argv[3], "several") == 0)
        own_namespace = OK(open("/proc/self/ns/pid", O_RDONLY));
    for (long kills = strtol(argv[2], NULL, 10); kills > 0; kills -= KILLS_BETWEEN_CHECKS)
        total += kill_and_check(argv[1], &seed);
    printf("%ld\n", total);
    return 0;
}
