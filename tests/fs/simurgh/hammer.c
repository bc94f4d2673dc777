/* Processes of two threads work in one directory, while some are killed and some stopped.
 *
 *     hammer POOL ROUNDS RELAXED
 *
 * All fight over a few common names. Each thread also moves and resizes a file of its own, and
 * notes in a ledger what it is about to do, so that its successor can tell whether that was atomic.
 */
#include <pthread.h>
#include <stdatomic.h>

#include "common.h"

#define PROCESSES 3
#define THREADS 2
#define PLACES 6
#define MAX_BYTES 20000

struct state {
    long place, size;
};

struct worker {
    volatile struct state done, intended;
    atomic_long operations;
};

static struct {
    struct worker workers[PROCESSES * THREADS];
    atomic_long seeds, helped;
    atomic_int fuses[PROCESSES]; /* flushes, fences and frees until the process stops itself */
    atomic_bool finish;
} *ledger;

static atomic_int *fuse;

static void watch(const char *action, uint64_t subject __attribute__((unused)))
{
    if (action[0] == 'H')
        ledger->helped++;
    if (fuse && *fuse > 0 && action[0] == 'F' && atomic_fetch_sub(fuse, 1) == 1)
        raise(SIGSTOP);
}

static char *own_name(char *path, const struct worker *worker, long place)
{
    sprintf(path, "d/%sown%td-%ld", place == 0 ? "sub/" : "", worker - ledger->workers, place);
    return path;
}

static char *common_name(char *path, uint64_t *seed)
{
    int name = (int)below(seed, 8), inner = (int)below(seed, 12);
    if (inner < 3)
        sprintf(path, "d/c%d/c%d", name, inner);
    else
        sprintf(path, "d/c%0*d", name == 7 ? 90 : 1, name);
    return path;
}

/* Never zero, and different in each file: a block that two files share gives itself away. */
static char byte_for(int file, size_t offset, struct stat *status)
{
    if (!status->st_ino)
        OK(simurgh_stat(volume, file, "", status, AT_EMPTY_PATH));
    return (char)(1 + (status->st_ino / 128 + offset / 64) % 255);
}

static ssize_t write_pattern(int file, size_t size, size_t offset)
{
    char text[MAX_BYTES];
    struct stat status = {0};
    for (size_t i = 0, run; i < size; i += run) {
        run = 64 - (offset + i) % 64 < size - i ? 64 - (offset + i) % 64 : size - i;
        memset(text + i, byte_for(file, offset + i, &status), run);
    }
    return simurgh_pwrite(volume, file, text, size, (off_t)offset);
}

static long check_pattern(int file, bool has_holes)
{
    char text[2 * MAX_BYTES];
    struct stat status = {0};
    ssize_t size = OK(simurgh_pread(volume, file, text, sizeof text, 0));
    for (ssize_t i = size - 1; i >= 0; i -= 97)
        CHECK(text[i] == byte_for(file, i, &status) || (has_holes && text[i] == 0));
    return size;
}

/* Returns the worker's file, which is as before or as after its last call. */
static int take_over(struct worker *worker)
{
    char path[200];
    int file = -1;
    for (long place = 0; place < PLACES; place++) {
        int found = simurgh_open(volume, ROOT, own_name(path, worker, place), O_RDWR, 0);
        if (found == -ENOENT)
            continue;
        CHECK(file < 0 && (place == worker->done.place || place == worker->intended.place));
        file = OK(found);
        worker->done.place = place;
    }
    long size = check_pattern(OK(file), false);
    CHECK(size == worker->done.size || size == worker->intended.size);
    worker->done.size = size;
    worker->intended = worker->done;
    return file;
}

static void change_own(struct worker *worker, int file, uint64_t *seed)
{
    char from[200], to[200];
    long size = worker->done.size;
    long wanted = (long)below(seed, MAX_BYTES);
    if (below(seed, 2)) {
        worker->intended.place = (long)below(seed, PLACES);
        OK(simurgh_rename(volume, ROOT, own_name(from, worker, worker->done.place), ROOT,
                          own_name(to, worker, worker->intended.place), 0));
    } else if (wanted < size) {
        worker->intended.size = wanted;
        OK(simurgh_ftruncate(volume, file, wanted));
    } else {
        worker->intended.size = wanted;
        CHECK(write_pattern(file, wanted - size, size) == wanted - size);
    }
    worker->done = worker->intended;
}

static int use_common_file(const char *path, uint64_t *seed)
{
    int file = simurgh_open(volume, ROOT, path, O_CREAT | O_RDWR, 0644);
    if (file < 0)
        return file;
    off_t offset = (off_t)below(seed, MAX_BYTES), size = 1 + (off_t)below(seed, 9000);
    int action = (int)below(seed, 8);
    if (action == 0)
        OK(simurgh_ftruncate(volume, file, offset));
    else if (action == 1)
        OK(simurgh_fallocate(volume, file, (int)below(seed, 2) * 3, offset, size));
    else if (action < 5)
        CHECK(OK(write_pattern(file, size, offset)) == size);
    check_pattern(file, true);
    return simurgh_close(volume, file);
}

static int list_directory(void)
{
    struct simurgh_stream *stream;
    struct simurgh_name name;
    int dir = OK(simurgh_open(volume, ROOT, "d", O_RDONLY, 0)), seen = 0;
    OK(simurgh_opendir(volume, dir, &stream));
    while (OK(simurgh_readdir(stream, &name)))
        seen += !strcmp(name.text, "sub");
    CHECK(seen == 1);
    simurgh_closedir(stream);
    return simurgh_close(volume, dir);
}

/* Or renames would bury ever more files too deep for any common name. */
static int remove_tree(char *path, size_t length)
{
    int error = simurgh_unlink(volume, ROOT, path, 0);
    for (int i = 0; error == -EISDIR && length < 190 && i < 3; i++) {
        remove_tree(path, length + sprintf(path + length, "/c%d", i));
        path[length] = '\0';
    }
    return simurgh_unlink(volume, ROOT, path, AT_REMOVEDIR);
}

static int change_common(uint64_t *seed)
{
    char path[200], other[200];
    common_name(path, seed);
    common_name(other, seed);
    switch (below(seed, 16)) {
    case 0:
        return simurgh_mkdir(volume, ROOT, path, 0755);
    case 1:
        return remove_tree(path, strlen(path));
    case 2:
        return simurgh_unlink(volume, ROOT, path, AT_REMOVEDIR);
    case 3:
        return simurgh_link(volume, ROOT, path, ROOT, other, 0);
    case 4:
        return simurgh_symlink(volume, "c1", ROOT, path);
    case 5:
    case 6:
    case 7:
        return simurgh_rename(volume, ROOT, path, ROOT, other, 0);
    case 8:
    case 9:
    case 10:
        return simurgh_unlink(volume, ROOT, path, 0);
    case 11:
        return below(seed, 16) ? simurgh_chmod(volume, ROOT, path, 0755, 0) : list_directory();
    default:
        return use_common_file(path, seed);
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    uint64_t seed = ++ledger->seeds * 0x9e3779b97f4a7c15UL;
    int file = take_over(worker);
    for (; !ledger->finish; worker->operations++) {
        if (below(&seed, 4) == 0)
            change_own(worker, file, &seed);
        int error = -change_common(&seed);
        if (error != ENOENT && error != EEXIST && error != ENOTDIR && error != EISDIR &&
            error != ENOTEMPTY && error != EINVAL && error != EPERM && error != ELOOP)
            OK(-error);
    }
    return NULL;
}

/* Half of the processes inherit the mount, and half make their own. */
static pid_t start(const char *pool, const struct simurgh_options *options, int process)
{
    pid_t child = fork_child();
    if (child)
        return child;
    fuse = &ledger->fuses[process];
    if (process % 2) {
        simurgh_unmount(volume);
        OK(simurgh_mount(pool, options, &volume, NULL));
    }
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, &ledger->workers[process * THREADS]) == 0);
    work(&ledger->workers[process * THREADS + 1]);
    pthread_join(thread, NULL);
    _exit(0);
}

/* Every thread gets further, so none is stuck on what a dead one held. */
static void await_progress(const pid_t *children)
{
    long before[COUNT(ledger->workers)];
    for (size_t i = 0; i < COUNT(before); i++)
        before[i] = ledger->workers[i].operations;
    for (size_t i = 0; i < COUNT(before); i++)
        while (ledger->workers[i].operations == before[i]) {
            CHECK(waitpid(children[i / THREADS], NULL, WNOHANG) == 0);
            usleep(200);
        }
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    struct simurgh_options options = {.relaxed_writes = argv[3][0] == '1'};
    long rounds = strtol(argv[2], NULL, 10), operations = 0;
    pid_t children[PROCESSES];
    char path[200];
    uint64_t seed = 1;
    ledger = shared_memory(sizeof *ledger);
    if (&simurgh_step_hook)
        simurgh_step_hook = watch;
    OK(simurgh_mount(argv[1], &options, &volume, NULL));
    OK(simurgh_mkdir(volume, ROOT, "d", 0755));
    OK(simurgh_mkdir(volume, ROOT, "d/sub", 0755));
    for (int i = 0; i < 190; i++) { /* so that many rows are full, and grow */
        sprintf(path, "d/filler%d", i);
        put(path, 0, 0);
    }
    for (size_t i = 0; i < COUNT(ledger->workers); i++)
        put(own_name(path, &ledger->workers[i], 0), 0, 0);
    for (int i = 0; i < PROCESSES; i++)
        children[i] = start(argv[1], &options, i);
    for (long round = 0; round < rounds; round++) {
        int victim = (int)below(&seed, PROCESSES);
        await_progress(children);
        /* A signal from outside seldom lands in the few instructions of a commit. */
        if (&simurgh_step_hook && round % 5)
            ledger->fuses[victim] = 1 + (int)below(&seed, 50);
        else
            OK(kill(children[victim], SIGSTOP));
        CHECK(WIFSTOPPED(status_of(children[victim])));
        if (round % 4 == 0) {
            usleep(2000); /* twenty timeouts */
            OK(kill(children[victim], SIGCONT));
            continue;
        }
        OK(kill(children[victim], SIGKILL));
        CHECK(status_of(children[victim]) == SIGKILL);
        children[victim] = start(argv[1], &options, victim);
    }
    await_progress(children);
    ledger->finish = true;
    for (int i = 0; i < PROCESSES; i++)
        CHECK(status_of(children[i]) == 0);
    for (size_t i = 0; i < COUNT(ledger->workers); i++) {
        take_over(&ledger->workers[i]);
        operations += ledger->workers[i].operations;
    }
    digest(ROOT, "/", false);
    unmount_and_check(argv[1]);
    printf("%ld %ld\n", operations, ledger->helped);
    return 0;
}
