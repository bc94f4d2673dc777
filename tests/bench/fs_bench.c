/* One benchmark after FxMark, through the C library's ordinary calls.
 *
 *     fs_bench TEST ROOT PROCESSES COUNT private|shared
 *
 * Prints a line for each phase: its name, nanoseconds of wall time per operation of all processes
 * together, and of CPU time per operation of the first. COUNT is the number of operations of each
 * phase, split between them.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BLOCK 4096L
#define FILE_BLOCKS 65536L
#define CHUNK (4L << 20)
#define MUST(call) ((call) < 0 ? (perror(#call), _exit(1)) : (void)0)

static pthread_barrier_t *barrier;
static int me, processes;
static long count;
static bool shared;
static char home[256];
static _Alignas(64) char block[BLOCK];
static uint64_t seed;
static double started, started_cpu;

static double now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void start(void)
{
    pthread_barrier_wait(barrier);
    started = now(CLOCK_MONOTONIC);
    started_cpu = now(CLOCK_PROCESS_CPUTIME_ID);
}

static void stop(const char *phase)
{
    pthread_barrier_wait(barrier);
    if (me == 0)
        printf("%s %.1f %.1f\n", phase, (now(CLOCK_MONOTONIC) - started) / (count * processes),
               (now(CLOCK_PROCESS_CPUTIME_ID) - started_cpu) / count);
}

static long random_below(long limit)
{
    seed = seed * 6364136223846793005UL + 1442695040888963407UL;
    return (long)((seed >> 32) * limit >> 32);
}

struct path {
    char text[300];
    char *digits;
};

static void path_init(struct path *path, const char *stem)
{
    path->digits = path->text + sprintf(path->text, "%s/%s%d-000000", home, stem, me) - 6;
}

/* snprintf would cost as much as some of the operations. */
static const char *numbered(struct path *path, long number)
{
    for (int i = 5; i >= 0; i--, number >>= 4)
        path->digits[i] = "0123456789abcdef"[number & 15];
    return path->text;
}

static void touch(const char *path, int flags)
{
    int fd = open(path, flags, 0644);
    MUST(fd);
    MUST(close(fd));
}

static void names(void)
{
    struct path old, new;
    path_init(&old, "file");
    path_init(&new, "renamed");
    start();
    for (long i = 0; i < count; i++)
        touch(numbered(&old, i), O_CREAT | O_RDWR);
    stop("create");
    start();
    for (long i = 0; i < count; i++)
        touch(numbered(&old, i), O_RDWR);
    stop("open");
    start();
    for (long i = 0; i < count; i++)
        touch(numbered(&old, random_below(count)), O_RDWR);
    stop("open-random");
    start();
    for (long i = 0; i < count; i++)
        MUST(rename(numbered(&old, i), numbered(&new, i)));
    stop("rename");
    start();
    for (long i = 0; i < count; i++)
        MUST(unlink(numbered(&new, i)));
    stop("unlink");
}

/* The cost of a call in a directory that keeps its size. Names are picked at random, so that the
 * order in which they were made is of no help. */
static void scale(void)
{
    enum { BATCH = 1000, ROUNDS = 100, PHASES = 4 };
    static const char *const phases[] = {"open", "rename", "unlink", "create"};
    double wall[PHASES] = {0}, cpu[PHASES] = {0};
    struct path old, new;
    path_init(&old, "file");
    path_init(&new, "renamed");
    for (long i = 0; i < count; i++)
        touch(numbered(&old, i), O_CREAT | O_RDWR);
    for (int turn = 0; turn < ROUNDS * PHASES; turn++) {
        int phase = turn % PHASES;
        start();
        for (long i = 0; i < BATCH; i++) {
            /* A prime stride gives the same distinct names to the three phases that change them. */
            long number = (turn / PHASES * BATCH + i) * 15485863L % count;
            if (phase == 0)
                touch(numbered(&old, random_below(count)), O_RDWR);
            else if (phase == 1)
                MUST(rename(numbered(&old, number), numbered(&new, number)));
            else if (phase == 2)
                MUST(unlink(numbered(&new, number)));
            else
                touch(numbered(&old, number), O_CREAT | O_RDWR);
        }
        wall[phase] += now(CLOCK_MONOTONIC) - started;
        cpu[phase] += now(CLOCK_PROCESS_CPUTIME_ID) - started_cpu;
    }
    for (int i = 0; i < PHASES; i++)
        printf("%s %.1f %.1f\n", phases[i], wall[i] / (ROUNDS * BATCH), cpu[i] / (ROUNDS * BATCH));
}

/* One of the 8^5 paths of five components, cut to `depth`. */
static const char *deep_path(long number, int depth)
{
    static char path[300];
    char *end = stpcpy(path, home);
    for (int i = 0; i < depth; i++, number /= 8) {
        *end++ = '/';
        *end++ = (char)('a' + number % 8);
    }
    *end = '\0';
    return path;
}

static void lookup(void)
{
    for (int depth = 1; depth <= 5 && (!shared || me == 0); depth++)
        for (long i = 0; i < 1L << 3 * depth; i++)
            depth < 5 ? MUST(mkdir(deep_path(i, depth), 0755))
                      : touch(deep_path(i, depth), O_CREAT);
    struct stat status;
    start();
    for (long i = 0; i < count; i++)
        MUST(stat(deep_path(random_below(1L << 15), 5), &status));
    stop("lookup");
}

static int open_data(int flags)
{
    char path[300];
    sprintf(path, "%s/data", home);
    int fd = open(path, O_CREAT | O_RDWR | flags, 0644);
    MUST(fd);
    return fd;
}

static void append(void)
{
    int fd = open_data(O_APPEND);
    start();
    for (long i = 0; i < count; i++)
        MUST(write(fd, block, BLOCK) - BLOCK);
    stop("append");
}

static void allocate(void)
{
    int fd = open_data(0);
    start();
    for (long i = 0; i < count; i++) {
        MUST(fallocate(fd, 0, i * CHUNK, CHUNK));
        MUST(fsync(fd));
    }
    stop("fallocate");
}

static void data(void)
{
    int fd = open_data(0);
    for (long i = 0; i < FILE_BLOCKS; i++)
        MUST(pwrite(fd, block, BLOCK, i * BLOCK) - BLOCK);
    start();
    for (long i = 0; i < count; i++)
        MUST(pread(fd, block, BLOCK, random_below(FILE_BLOCKS) * BLOCK) - BLOCK);
    stop("read");
    start();
    for (long i = 0; i < count; i++)
        MUST(pwrite(fd, block, BLOCK, random_below(FILE_BLOCKS) * BLOCK) - BLOCK);
    stop("overwrite");
}

/* The tree whose recovery the paper times: 88,780 directories with COUNT files. To save memory
 * each has one block of data, but every other file has it after a hole, and so has a map node as a
 * longer file would. It ends in the middle of things, with a file open. */
static void tree(void)
{
    enum { DIRECTORIES = 88780, TOP = 300 };
    char path[300];
    start();
    for (long i = 0; i < DIRECTORIES + count; i++) {
        long dir = i % DIRECTORIES;
        char *end = path + sprintf(path, "%s/top%ld", home, dir % TOP);
        if (dir >= TOP)
            end += sprintf(end, "/directory%ld", dir);
        if (i < DIRECTORIES) {
            MUST(mkdir(path, 0755));
            continue;
        }
        sprintf(end, "/source%ld.c", i);
        int fd = open(path, O_CREAT | O_WRONLY, 0644);
        MUST(pwrite(fd, block, 100, i % 2 * 3 * BLOCK) - 100);
        if (i + 1 < DIRECTORIES + count)
            MUST(close(fd));
    }
    stop("tree");
}

static void work(void (*test)(void), const char *root)
{
    seed = me + 1;
    snprintf(home, sizeof home, "%s/d%d", root, shared ? 0 : me);
    if (!shared || me == 0)
        MUST(mkdir(home, 0755));
    pthread_barrier_wait(barrier);
    test();
    fflush(stdout);
    _exit(0);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } tests[] = {{"names", names}, {"lookup", lookup}, {"append", append}, {"fallocate", allocate},
                 {"data", data},   {"tree", tree},     {"scale", scale}};
    void (*test)(void) = NULL;
    for (size_t i = 0; argc == 6 && i < sizeof tests / sizeof *tests; i++)
        if (strcmp(argv[1], tests[i].name) == 0)
            test = tests[i].run;
    if (!test)
        return 2;
    processes = (int)strtol(argv[3], NULL, 10);
    count = strtol(argv[4], NULL, 10) / processes;
    shared = strcmp(argv[5], "shared") == 0;
    memset(block, 'x', sizeof block);

    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    barrier = mmap(NULL, BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrier_init(barrier, &attributes, processes);
    for (me = 0; me < processes; me++)
        if (fork() == 0)
            work(test, argv[2]);
    for (int status; wait(&status) > 0;)
        if (status != 0)
            return 1;
    return 0;
}
