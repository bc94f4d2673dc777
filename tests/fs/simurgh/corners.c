/* Calls at the edges of what the preload layer supports. It prints what came of each, so that a
 * volume can be compared with the kernel's file system.
 *
 *     corners SCENE FOLDER
 */
#include <aio.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

/* Failures are what it is to show, and a child of vfork is meant to make calls. */
/* NOLINTBEGIN(clang-analyzer-*,bugprone-unsafe-functions,bugprone-signal-handler,*-processor) */

enum { PAGE = 4096, UNTOUCHED = 12345, RECORDS = 20000 };

static char stack[1 << 18];

static long shown(const char *call, long result)
{
    const char *error = errno == UNTOUCHED ? "" : strerrorname_np(errno);
    printf("%s = %ld %s\n", call, result, error);
    fflush(stdout);
    return result;
}

#define SHOW(call) (errno = UNTOUCHED, shown(#call, (long)(call)))

static int made(const char *path, off_t size)
{
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    for (off_t at = 0; at < size; at++)
        pwrite(fd, "x", 1, at);
    return fd;
}

static int child_status(void)
{
    int status = -1;
    wait(&status);
    return status;
}

static long size_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) ? -1 : status.st_size;
}

/* A reader at the end of the file, and two writers, all with one position. */
static void racing(void)
{
    int fd = made("f", 0), ends[2];
    char text[PAGE];
    pipe(ends);
    pid_t reader = fork();
    if (reader == 0)
        for (write(ends[1], "", 1);; lseek(fd, 0, SEEK_CUR))
            read(fd, text, sizeof text);
    read(ends[0], text, 1);
    pid_t writer = fork();
    for (int i = 0; i < RECORDS; i++)
        write(fd, "12345678", 8);
    if (writer == 0)
        _exit(0);
    waitpid(writer, NULL, 0);
    kill(reader, SIGKILL);
    SHOW(size_of(fd));
}

/* A child of vfork shares its parent's memory, and nothing else. */
static void borrowing(void)
{
    static volatile int seen;
    int fd = made("f", 0);
    mkdir("d", 0755);
    if (vfork() == 0) {
        seen = dup2(fd, 1) + close(fd) + chdir("d") + umask(0777) + (int)write(1, "child,", 6);
        _exit(0);
    }
    SHOW(child_status() + seen);
    SHOW(write(fd, "parent", 6) + size_of(fd));
    SHOW(close(open("g", O_CREAT, 0666)));
}

static int write_for_ever(void *fd)
{
    static char large[1 << 20];
    for (;;)
        pwrite((int)(long)fd, large, sizeof large, 0);
    return 0;
}

/* The C library does not set up a child of clone to have its robust mutexes released. */
static void killed_clone(void)
{
    int fd = made("f", 0);
    for (int round = 0; round < 5; round++) {
        pid_t child = clone(write_for_ever, stack + sizeof stack, SIGCHLD, (void *)(long)fd);
        while (size_of(fd) == 0)
            sched_yield();
        kill(child, SIGKILL);
        SHOW(child_status() + ftruncate(fd, 0));
    }
}

static void *truncate_and_reopen(void *fd)
{
    return (void *)(long)(ftruncate((int)(long)fd, 0) + close(open("f", O_RDONLY)));
}

/* A child of vfork dies with the file's lock, or with the layer's. Its parent's threads go on. */
static void killed_vfork(void)
{
    long fd = made("f", 0), failures = 0;
    for (int round = 0; round < 20; round++) {
        if (vfork() == 0) {
            ualarm(2000, 0);
            if (round % 2)
                write_for_ever((void *)fd);
            for (;;)
                close(dup((int)fd));
        }
        pthread_t other;
        void *result;
        pthread_create(&other, NULL, truncate_and_reopen, (void *)fd);
        pthread_join(other, &result);
        failures += (child_status() != SIGALRM) + (result != NULL) + (write((int)fd, "x", 1) != 1);
    }
    SHOW(failures);
}

static void *map_and_sync(void *fd)
{
    for (int round = 0; round < 300; round++) {
        munmap(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, (int)(long)fd, 0), PAGE);
        close(open("f", O_RDONLY));
        fsync((int)(long)fd);
    }
    return NULL;
}

/* The layer's lock and the file's lock are taken in both orders here. */
static void threads(void)
{
    pthread_t others[3];
    long fd = made("f", 100), failures = 0;
    for (int i = 0; i < 3; i++)
        pthread_create(&others[i], NULL, map_and_sync, (void *)fd);
    for (int round = 0; round < 100; round++) {
        if (vfork() == 0)
            _exit(dup2((int)fd, 1) != 1 || write(1, "y", 1) != 1);
        failures += child_status();
    }
    for (int i = 0; i < 3; i++)
        pthread_join(others[i], NULL);
    SHOW(failures + lseek((int)fd, 0, SEEK_CUR));
}

static void addresses(void)
{
    void *volatile low = (void *)8, *volatile none = NULL;
    struct stat status;
    int fd = made("f", 10);
    symlink("f", "link");
    SHOW(open(low, O_RDONLY));
    SHOW(stat(none, &status));
    SHOW(mkdir(low, 0755));
    SHOW(rename("f", low));
    SHOW(link(none, "g"));
    SHOW(symlink(low, "g"));
    SHOW(chdir(low));
    SHOW(utimes(none, NULL));
    SHOW(execv(low, (char *[]){"x", NULL}));
    SHOW(syscall(SYS_unlink, low));
    SHOW(stat("f", low));
    SHOW(fstat(fd, none));
    SHOW(statfs("f", low));
    SHOW(readlink("link", low, 10));
    SHOW(read(fd, none, 1));
    SHOW(write(fd, low, 1));
    SHOW(readv(fd, low, 1));
    SHOW(fcntl(fd, F_SETLK, low));
}

static void show_signal(int number)
{
    dprintf(STDOUT_FILENO, "signal %d\n", number);
}

static void size_limit(void)
{
    static char text[3 * PAGE];
    int fd = made("f", 200), appending = open("f", O_WRONLY | O_APPEND);
    signal(SIGXFSZ, show_signal);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){300, RLIM_INFINITY});
    SHOW(write(appending, text, sizeof text));
    SHOW(write(appending, text, 1));
    SHOW(truncate("f", 301));
    SHOW(fallocate(fd, 0, 0, 301));
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 400});
    SHOW(pwrite(fd, text, 1, 0));
    SHOW(ftruncate(fd, 250));
    SHOW(*(char *)mmap(NULL, 250, PROT_READ, MAP_PRIVATE, fd, 0));
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
    dup2(fd, STDIN_FILENO);
    SHOW(system("head -c 3; { echo more >>f; } 2>&-") != 0);
    SHOW(lseek(fd, 0, SEEK_CUR) + size_of(fd));
}

static long mtime_of(int fd)
{
    struct stat status;
    fstat(fd, &status);
    usleep(20000); /* until the file system's clock has moved */
    return status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
}

static void mappings(void)
{
    int fd = made("f", 2 * PAGE + 10);
    char *map = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    long before = mtime_of(fd);
    *map = 'A';
    SHOW(msync(map, PAGE, MS_SYNC) + (mtime_of(fd) > before));
    SHOW(truncate("f", 2 * PAGE + 4) + strlen(map + 2 * PAGE));
    SHOW(mmap(map + PAGE, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) == map + PAGE);
    SHOW(map[PAGE]);
    futimens(fd, (struct timespec[]){{5, 0}, {5, 0}});
    SHOW(munmap(map + PAGE, 2 * PAGE) + mtime_of(fd));
    mprotect(map, PAGE, PROT_READ);
    map = mremap(map, PAGE, 2 * PAGE, MREMAP_MAYMOVE);
    if (fork() == 0)
        _exit(*map = 'B');
    SHOW(WTERMSIG(child_status()) + map[PAGE]);
}

static void waiting(void)
{
    char text[8] = "";
    int fd = made("f", 0), ends[2];
    struct aiocb request = {.aio_fildes = fd, .aio_buf = "async", .aio_nbytes = 5};
    request.aio_sigevent.sigev_notify = SIGEV_NONE;
    SHOW(aio_write(&request));
    aio_suspend((const struct aiocb *[]){&request}, 1, NULL);
    SHOW(aio_return(&request) + pread(fd, text, 7, 0));
    pipe(ends);
    struct pollfd entries[] = {{fd, POLLIN, 0}, {ends[0], POLLIN, 0}, {ends[1], POLLOUT, 0}};
    SHOW(poll(entries, 3, -1));
    SHOW(entries[0].revents * 100 + entries[1].revents * 10 + entries[2].revents);
    SHOW(poll(&(struct pollfd){fd, POLLPRI, 0}, 1, 1));
    SHOW(epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {0}}));
    SHOW(isatty(fd));
}

/* Whichever process closes the cycle is refused, and the other gets its lock. */
static void deadlock(void)
{
    int fd = made("f", 0), ends[2];
    char byte;
    pipe(ends);
    fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = 0, .l_len = 1});
    pid_t child = fork();
    if (child == 0) {
        fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = 1, .l_len = 1});
        write(ends[1], "", 1);
    } else {
        read(ends[0], &byte, 1);
    }
    struct flock others = {.l_type = F_WRLCK, .l_start = child != 0, .l_len = 1};
    int error = fcntl(fd, F_SETLKW, &others) ? errno : 0;
    if (child == 0)
        _exit(error);
    close(fd);
    SHOW(error + WEXITSTATUS(child_status()) == EDEADLK);
}

static long by_instruction(long number, long first, long second, long third)
{
    long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    errno = result < 0 ? (int)-result : errno;
    return result < 0 ? -1 : result;
}

/* Every call here succeeds on the kernel's file system, and fails on a volume. */
static void refusals(void)
{
    int fd = made("f", 2 * PAGE), ends[2];
    for (int is_shared = 0; is_shared < 2; is_shared++) {
        SHOW(by_instruction(SYS_write, fd, (long)"y", 1));
        SHOW(by_instruction(SYS_lseek, fd, 1, SEEK_SET));
        SHOW(by_instruction(SYS_ftruncate, fd, 0, 0));
        SHOW(by_instruction(SYS_fchmod, fd, 0600, 0));
        SHOW(by_instruction(SYS_fsync, fd, 0, 0));
        SHOW(by_instruction(SYS_flock, fd, LOCK_EX, 0));
        if (fork() == 0)
            _exit(0);
        child_status();
    }
    SHOW(mremap(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0), PAGE, 2 * PAGE, MREMAP_MAYMOVE));
    SHOW(clone(write_for_ever, stack + sizeof stack, SIGCHLD | CLONE_FILES, NULL));
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)];
    struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
    *CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &fd, sizeof fd);
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    SHOW(sendmsg(ends[0], &message, 0));
}

/* Whether the kernel counts a page of the mapping that starts there as dirty. */
static int is_dirty(const volatile void *map)
{
    char line[PAGE];
    unsigned long start = 0, first, end, kilobytes, dirty = 0;
    FILE *mappings = fopen("/proc/self/smaps", "r");
    while (fgets(line, sizeof line, mappings)) {
        // NOLINTBEGIN(bugprone-unchecked-string-to-number-conversion): the kernel wrote them
        if (sscanf(line, "%lx-%lx ", &first, &end) == 2)
            start = first;
        else if (start == (unsigned long)map &&
                 sscanf(line, "%*[A-Za-z]_Dirty: %lu", &kilobytes) == 1)
            dirty += kilobytes;
        // NOLINTEND(bugprone-unchecked-string-to-number-conversion)
    }
    fclose(mappings);
    return dirty != 0;
}

/* Leaves a store in a mapping, syncs in one way or another, and shows whether its page is clean. */
static void syncing(void)
{
    int fd = made("f", 10), other = made("g", 0), pool = open(getenv("SIMURGH_POOL"), O_RDONLY);
    volatile char *map = mmap(NULL, 10, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    for (int way = 0; way < 4; way++) {
        struct aiocb request = {.aio_fildes = fd, .aio_sigevent.sigev_notify = SIGEV_NONE};
        fsync(pool);
        ++*map;
        long result = way == 0   ? 0
                      : way == 1 ? syncfs(other)
                      : way == 2 ? syscall(SYS_fdatasync, fd)
                                 : aio_fsync(O_SYNC, &request);
        puts(result ? "failed" : is_dirty(map) ? "dirty" : "clean");
    }
}

int main(int count, char **words)
{
#define SCENE(name)                                                                                \
    {                                                                                              \
        #name, name                                                                                \
    }
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {SCENE(racing),    SCENE(borrowing),  SCENE(killed_clone), SCENE(threads),
                  SCENE(addresses), SCENE(size_limit), SCENE(mappings),     SCENE(waiting),
                  SCENE(deadlock),  SCENE(refusals),   SCENE(syncing),      SCENE(killed_vfork)};
    alarm(100);
    if (count != 3 || chdir(words[2]) != 0)
        return 1;
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++)
        if (strcmp(words[1], scenes[i].name) == 0)
            scenes[i].play();
    return 0;
}

/* NOLINTEND(clang-analyzer-*,bugprone-unsafe-functions,bugprone-signal-handler,*-processor) */
