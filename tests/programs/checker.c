/* Checkers of one rule: word 0 is a flag that promises the word in the next line. They differ in
 * how they read the image and what else they do. STARTUP names something to do before main. */
#include "testing.h"

static word *early_view;
static int early_fd = -1;
static long early_operations = -1;

static void *idle(void *unused)
{
    pause();
    return unused;
}

__attribute__((constructor)) static void start_up(void)
{
    const char *job = getenv("STARTUP");
    pthread_t thread;
    if (!job)
        return;
    log_line("start-up");
    if (strcmp(job, "copy") == 0) {
        early_view = calloc(1, PAGE);
        int fd = open_pool("test.pool", O_RDONLY);
        MUST(read(fd, (void *)early_view, PAGE) > 0 && close(fd) == 0);
    } else if (strcmp(job, "thread") == 0) {
        MUST(pthread_create(&thread, NULL, idle, NULL) == 0);
    } else if (strcmp(job, "descriptor") == 0) {
        early_fd = open_pool("/proc/self/exe", O_RDONLY);
    } else if (strcmp(job, "operations") == 0) {
        const char *done = getenv("CRASHLINE_OPS_DONE");
        early_operations = done ? strtol(done, NULL, 10) : -1;
    }
}

static int judge(word *pool)
{
    if (pool[0] && !pool[LINE]) {
        puts("flag without payload");
        return 1;
    }
    return 0;
}

static int mapped(const char *path)
{
    char magic[4];
    MUST(early_fd < 0 || (read(early_fd, magic, 4) == 4 && memcmp(magic, "\177ELF", 4) == 0));
    return judge(early_view ? early_view : map_pool(path));
}

static int with_sync(const char *path)
{
    return judge(map_range(open_pool(path, O_RDWR), PAGE, 0, MAP_SHARED_VALIDATE | MAP_SYNC));
}

static int hard_coded(const char *path)
{
    (void)path;
    word *pool = map_pool("./test.pool");
    int broken = judge(pool);
    pool[0] = 77;
    return broken;
}

static int by_pread(const char *path)
{
    uint64_t copy[LINE + 1] = {0};
    int fd = open_pool(path, O_RDONLY);
    MUST(pread(fd, copy, 8, 0) == 8);
    MUST(!copy[0] || (lseek(fd, 64, SEEK_SET) == 64 && read(fd, copy + LINE, 8) == 8));
    return judge(copy);
}

static int by_stdio(const char *path)
{
    uint64_t copy[LINE + 1];
    FILE *file = fopen(path, "r");
    MUST(file && fread(copy, sizeof copy, 1, file) == 1 && fclose(file) == 0);
    return judge(copy);
}

/* The kernel does the reading, from the mapping or from the file. */
static int through_pipe(const char *path, int from_file)
{
    uint64_t copy[LINE + 1];
    int ends[2];
    MUST(pipe(ends) == 0);
    MUST((from_file ? splice(open_pool(path, O_RDONLY), NULL, ends[1], NULL, sizeof copy, 0)
                    : write(ends[1], (void *)map_pool(path), sizeof copy)) == sizeof copy);
    MUST(read(ends[0], copy, sizeof copy) == sizeof copy);
    return judge(copy);
}

static int by_write(const char *path)
{
    return through_pipe(path, 0);
}

static int by_splice(const char *path)
{
    return through_pipe(path, 1);
}

static int by_proc_mem(const char *path)
{
    uint64_t copy[LINE + 1];
    off_t address = (off_t)map_pool(path);
    MUST(pread(open_pool("/proc/self/mem", O_RDONLY), copy, sizeof copy, address) == sizeof copy);
    return judge(copy);
}

static int by_swapping(const char *path)
{
    word *pool = map_pool(path);
    return __atomic_exchange_n(pool, 0, __ATOMIC_SEQ_CST) &&
           !__atomic_exchange_n(pool + LINE, 0, __ATOMIC_SEQ_CST);
}

static void *judge_and_exit(void *pool)
{
    exit(judge(pool));
}

static int by_thread(const char *path)
{
    in_thread(judge_and_exit, map_pool(path));
    return 0;
}

static int by_child(const char *path)
{
    int status;
    word *pool = map_pool(path);
    if (fork() == 0)
        judge_and_exit((void *)pool);
    return wait(&status) < 0 || status != 0;
}

/* The private copy is made first, so overwriting the file hides nothing from it. */
static int by_stale_copy(const char *path)
{
    word *copy = map_range(open_pool(path, O_RDWR), PAGE, 0, MAP_PRIVATE);
    word *pool = map_pool(path);
    copy[100] = 1;
    pool[0] = pool[LINE] = 0;
    return judge(copy);
}

static int after_private_writes(const char *path)
{
    word *copy = map_range(open_pool(path, O_RDWR), PAGE, 0, MAP_PRIVATE);
    copy[0] = copy[LINE] = 0;
    MUST(madvise((void *)copy, PAGE, MADV_DONTNEED) == 0);
    return judge(copy);
}

static int resetting(const char *path)
{
    word *pool = map_pool(path);
    pool[LINE] = 0;
    return pool[LINE] || *(volatile char *)pool || pool[2 * LINE] > 1;
}

/* Fails if it meets the traces of another run, then leaves as many as it can. */
static int vandal(const char *path)
{
    char side_file[4200];
    struct stat status;
    snprintf(side_file, sizeof side_file, "%s.journal", path);
    int fd = (int)syscall(SYS_open, path, O_RDWR);
    word *pool = map_range(fd, 3 * PAGE, 0, MAP_SHARED);
    MUST(fstat(fd, &status) == 0 && status.st_size == 3 * PAGE && (status.st_mode & S_IWUSR));
    MUST(pool[0] <= 1 && !pool[5] && !pool[2 * PAGE / 8] && access(side_file, F_OK) != 0);
    uint64_t kind = 2 * pool[0] + pool[LINE];
    pool[0] = pool[5] = pool[2 * PAGE / 8] = 99;
    if (kind == 0)
        MUST(ftruncate(fd, 1) == 0);
    if (kind == 1)
        MUST(close(open_pool(side_file, O_WRONLY | O_CREAT)) == 0 && fchmod(fd, 0400) == 0);
    if (kind == 3)
        MUST(rename(path, side_file) == 0);
    return 0;
}

static int aborts(const char *path)
{
    if (mapped(path))
        abort();
    return 0;
}

static int hangs(const char *path)
{
    if (mapped(path)) {
        fflush(stdout);
        if (fork() == 0)
            setsid();
        pause();
    }
    return 0;
}

static int operations(const char *path)
{
    char text[64];
    snprintf(text, sizeof text, "%lu %ld", map_pool(path)[0], early_operations);
    log_line(text);
    return 0;
}

MAIN(CASE(mapped), CASE(with_sync), CASE(hard_coded), CASE(by_pread), CASE(by_stdio),
     CASE(by_write), CASE(by_splice), CASE(by_proc_mem), CASE(by_swapping), CASE(by_thread),
     CASE(by_child), CASE(by_stale_copy), CASE(after_private_writes), CASE(resetting), CASE(vandal),
     CASE(aborts), CASE(hangs), CASE(operations))
