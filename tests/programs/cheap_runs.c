/* Checkers for what makes runs cheap. Word 0 is a flag that promises the word in the next line. */
#include <errno.h>
#include <sys/time.h>

#include "testing.h"

enum { NAME_OFFSET = 128 };

static int is_broken(word *pool)
{
    return pool[0] && !pool[LINE];
}

static const char *name_in(const char *path)
{
    return (const char *)map_pool(path) + NAME_OFFSET;
}

/* Each fails if the name is "abcdefghi" and then ends, in its second word. */

static int by_memcmp(const char *path)
{
    return memcmp(name_in(path),
                  "abcdefghi\0______________________________________________________", 64) == 0;
}

static int by_strlen(const char *path)
{
    return strlen(name_in(path)) == 9;
}

static int by_strnlen(const char *path)
{
    return strnlen(name_in(path), 64) == 9;
}

static int by_memchr(const char *path)
{
    const char *name = name_in(path);
    return memchr(name, 0, 64) == name + 9;
}

static int by_strcmp(const char *path)
{
    return strcmp(name_in(path), "abcdefghi") == 0;
}

static int by_strncmp(const char *path)
{
    /* NOLINTNEXTLINE(bugprone-not-null-terminated-result): the bound is meant to be too long */
    return strncmp(name_in(path), "abcdefghi", 64) == 0;
}

static void *wait_for_others(void *barrier)
{
    pthread_barrier_wait(barrier);
    return NULL;
}

static void use_threads(void)
{
    enum { THREADS = 4 };
    pthread_t threads[THREADS];
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        MUST(pthread_create(&threads[i], NULL, wait_for_others, &barrier) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

/* Has threads before and after a fork, on both sides of it. */
static int threads_and_forks(const char *path)
{
    for (int generation = 0; generation < 2; generation++) {
        int status;
        pid_t child = fork();
        use_threads();
        if (child != 0)
            return wait(&status) < 0 || status != 0;
    }
    return is_broken(map_pool(path));
}

/* Fails also if it finds what an earlier run left on the heap. */
static int large_heap(const char *path)
{
    int is_used = 0;
    for (int i = 0; i < 3000; i++) {
        word *block = calloc(1, PAGE);
        is_used |= block[100] != 0;
        block[100] = 1;
    }
    const char *tunables = getenv("GLIBC_TUNABLES");
    log_line(tunables ? tunables : "");
    return is_used || is_broken(map_pool(path));
}

static int mapped(const char *path)
{
    return is_broken(map_pool(path));
}

/* Also reads ten words that do not matter. */
static int counting_words(const char *path)
{
    word *pool = map_pool(path);
    int count = 0;
    for (int line = 2; line < 12; line++)
        count += pool[line * LINE] != 0;
    return is_broken(pool) || count > 10;
}

/* An odd word is a number, and an even one a pointer. Both take the same code path. */
static int following_pointer(const char *path)
{
    enum { SCRATCH_BYTES = 512 << 20 };
    void *scratch = mmap(NULL, SCRATCH_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t value = map_pool(path)[0];
    volatile uint64_t places[] = {value, (uint64_t)scratch};
    (void)*(volatile char *)places[value % 2];
    return munmap(scratch, SCRATCH_BYTES);
}

/* Tells how many processors it may use. */
static int counting_processors(const char *path)
{
    cpu_set_t allowed;
    char count[16];
    MUST(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    snprintf(count, sizeof count, "%d", CPU_COUNT(&allowed));
    log_line(count);
    return mapped(path);
}

/* Loads from every page, after it has checked that the first is a hole just if it is blank. */
static int scanning(const char *path)
{
    enum { POOL_BYTES = 4 << 20 };
    int fd = open_pool(path, O_RDWR);
    int is_hole = lseek(fd, 0, SEEK_HOLE) == 0;
    log_line(lseek(fd, PAGE, SEEK_HOLE) == PAGE ? "sparse" : "filled");
    word *pool = map_range(fd, POOL_BYTES, 0, MAP_SHARED);
    uint64_t rest = 0;
    for (size_t at = PAGE; at < POOL_BYTES; at += PAGE)
        rest |= pool[at / sizeof *pool];
    return rest || is_hole != (!pool[0] && !pool[LINE]) || is_broken(pool);
}

/* Only when the flag is set does it read the payload, and then in a way that is not followed. */
static int by_late_splice(const char *path)
{
    uint64_t copy[LINE + 1] = {0};
    int ends[2];
    if (!map_pool(path)[0])
        return 0;
    MUST(pipe(ends) == 0);
    MUST(splice(open_pool(path, O_RDONLY), NULL, ends[1], NULL, sizeof copy, 0) == sizeof copy);
    MUST(read(ends[0], copy, sizeof copy) == sizeof copy);
    return is_broken(copy);
}

/* Each of these changes pages in its own ways. They fail also if they find what an earlier run
 * changed. Each page from the second on begins with a letter, until the first hole. */

enum { FIRST_HOLE = 8 };

static word *page_of(word *pool, int number)
{
    return pool + number * (PAGE / sizeof *pool);
}

static int is_broken_or_changed(word *pool)
{
    int is_changed = *page_of(pool, FIRST_HOLE) != 0;
    for (int page = 1; page < FIRST_HOLE; page++)
        is_changed |= *page_of(pool, page) != 'd';
    return is_changed || is_broken(pool);
}

static int changing_mapping(const char *path)
{
    word *pool = map_pool(path);
    int result = is_broken_or_changed(pool);
    *page_of(pool, 1) = *page_of(pool, FIRST_HOLE) = 1;
    *(word *)((char *)page_of(pool, 3) - 4) = -1ULL; /* from one page into the next */
    __atomic_fetch_add(page_of(pool, 4), 1, __ATOMIC_SEQ_CST);
    __asm__ volatile("fnstenv (%0)" : : "r"(page_of(pool, 5)) : "memory");
    MUST(syscall(SYS_getcwd, page_of(pool, 6), PAGE) > 0);
    if (fork() == 0)
        _exit((*page_of(map_pool(path), 7) = 1) != 1);
    wait(NULL);
    return result;
}

static int changing_by_descriptor(const char *path)
{
    int result = is_broken_or_changed(map_pool(path));
    MUST(pwrite(open_pool(path, O_RDWR), "x", 1, 2L * PAGE) == 1);
    return result;
}

static int changing_by_advice(const char *path)
{
    word *pool = map_pool(path);
    int result = is_broken_or_changed(pool);
    MUST(madvise((void *)page_of(pool, 1), PAGE, MADV_REMOVE) == 0);
    return result;
}

static int changing_remotely(const char *path)
{
    word *pool = map_pool(path);
    int result = is_broken_or_changed(pool);
    const struct iovec from = {"x", 1};
    const struct iovec to = {(void *)page_of(pool, 2), 1};
    MUST(process_vm_writev(getpid(), &from, 1, &to, 1, 0) == 1);
    return result;
}

static void do_nothing(int signal_number)
{
    (void)signal_number;
}

/* A few signals arrive among calls on a path, which nothing makes again if they fail. Without
 * crashline, such a call is never interrupted. */
static int amid_signals(const char *path)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100}, NULL);
    for (int i = 0; i < 100; i++)
        if (syscall(SYS_access, "/", F_OK) != 0 && errno == EINTR)
            return 1;
    return is_broken(map_pool(path));
}

MAIN(CASE(by_memcmp), CASE(by_strlen), CASE(by_strnlen), CASE(by_memchr), CASE(by_strcmp),
     CASE(by_strncmp), CASE(threads_and_forks), CASE(large_heap), CASE(mapped),
     CASE(following_pointer), CASE(counting_processors), CASE(counting_words), CASE(scanning),
     CASE(by_late_splice), CASE(amid_signals), CASE(changing_mapping), CASE(changing_by_descriptor),
     CASE(changing_by_advice), CASE(changing_remotely))
