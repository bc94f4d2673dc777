/* Random calls by related processes, to compare a volume with the kernel's file system.
 *
 *     related FOLDER SEED STEPS [SKIPPED_STEP...]
 *
 * Prints a line for each step. The processes take turns, so the output depends only on the seed and
 * on the file system. Each call is made through its function or through syscall(), at random.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Failures are what it is to show, and a child of vfork is meant to make calls. */
/* NOLINTBEGIN(clang-analyzer-unix.*,bugprone-unsafe-functions) */

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PICK(...) ((const long[]){__VA_ARGS__})[draw(COUNT(((const long[]){__VA_ARGS__})))]
#define EITHER_WAY(name, ...) (is_raw ? syscall(SYS_##name, __VA_ARGS__) : (long)name(__VA_ARGS__))

enum { PROCESSES = 4, MAPPINGS = 3, PAGE = 4096, UNTOUCHED_ERRNO = 12345 };
enum { FIRST_FD = 3, FDS = 5, FIRST_PIPE = 100, STACK_BYTES = 1 << 20 };

/* What a process needs for its turn. It goes through a pipe, or through exec in an argument. */
static struct turn {
    int step;
    unsigned alive; /* a bit for each process */
    pid_t leaving;  /* a process whose end has to be awaited first */
} turn;

static char **arguments;
static int self, steps;
static uint64_t seed, random_state;
static bool is_raw, has_posix_locks;
static volatile sig_atomic_t size_signals;

static struct mapping {
    char *start;
    size_t length;
    bool is_writable;
} mappings[MAPPINGS];

static uint64_t draw(uint64_t limit)
{
    random_state += 0x9e3779b97f4a7c15UL;
    uint64_t mixed = (random_state ^ random_state >> 30) * 0xbf58476d1ce4e5b9UL;
    return ((mixed ^ mixed >> 27) * 0x94d049bb133111ebUL >> 33) % limit;
}

static void next_step(void)
{
    random_state = seed << 32 ^ (uint64_t)++turn.step * 1000003;
    is_raw = draw(3) == 0;
}

static long digest(const char *bytes, long size)
{
    uint32_t sum = 0;
    for (long i = 0; i < size; i++)
        sum = sum * 31 + (unsigned char)bytes[i];
    return size < 0 ? size : size << 32 | sum;
}

static int any_fd(void)
{
    return FIRST_FD + (int)draw(FDS);
}

static const char *any_name(void)
{
    return (const char *[]){"a", "a", "a", "b", "c"}[draw(5)];
}

static off_t any_offset(void)
{
    return PICK(0, 0, 1, 100, 4000, 4095, 4096, 5000, 8191, 8192, 12000);
}

static size_t any_size(void)
{
    return PICK(1, 8, 100, 4096, 5000);
}

/* Written bytes are never zero. */
static char *any_text(void)
{
    static char text[2 * PAGE];
    return memset(text, 'a' + turn.step % 26, sizeof text);
}

static long keep_in_range(long fd)
{
    if (fd >= FIRST_FD + FDS)
        close((int)fd);
    return fd;
}

static long call_open(void)
{
    int flags = (int)PICK(O_RDWR, O_RDWR, O_RDWR, O_RDONLY, O_WRONLY);
    flags |= O_CREAT | (int)PICK(0, 0, 0, 0, O_APPEND, O_TRUNC, O_CLOEXEC);
    const char *name = any_name();
    return keep_in_range(EITHER_WAY(open, name, flags, 0644));
}

static long call_close(void)
{
    int fd = any_fd();
    return EITHER_WAY(close, fd);
}

static long call_dup(void)
{
    int fd = any_fd(), other = any_fd();
    return draw(2) ? keep_in_range(EITHER_WAY(dup, fd)) : EITHER_WAY(dup2, fd, other);
}

static long call_write(void)
{
    int fd = any_fd();
    size_t size = any_size();
    off_t offset = any_offset();
    struct iovec parts[] = {{any_text(), 1}, {any_text(), size}};
    switch (draw(4)) {
    case 0:
        return is_raw ? syscall(SYS_pwrite64, fd, any_text(), size, offset)
                      : pwrite(fd, any_text(), size, offset);
    case 1:
        return EITHER_WAY(writev, fd, parts, 2);
    default:
        return EITHER_WAY(write, fd, any_text(), size);
    }
}

static long call_read(void)
{
    static char bytes[2 * PAGE];
    int fd = any_fd();
    size_t size = any_size();
    return digest(bytes, EITHER_WAY(read, fd, bytes, size));
}

static long call_lseek(void)
{
    int fd = any_fd(), whence = (int)PICK(SEEK_SET, SEEK_SET, SEEK_CUR, SEEK_END);
    off_t offset = whence == SEEK_SET ? any_offset() : PICK(0, 0, -10, 10);
    return EITHER_WAY(lseek, fd, offset, whence);
}

static long call_ftruncate(void)
{
    int fd = any_fd();
    off_t size = any_offset();
    return EITHER_WAY(ftruncate, fd, size);
}

static long call_fcntl(void)
{
    int fd = any_fd();
    long flags = EITHER_WAY(fcntl, fd, F_GETFL), wanted = PICK(0, 0, O_APPEND, O_NONBLOCK);
    if (flags < 0 || EITHER_WAY(fcntl, fd, F_SETFL, wanted) != 0)
        return -1;
    return flags & (O_ACCMODE | O_APPEND | O_NONBLOCK);
}

static long call_fstat(void)
{
    struct stat status;
    int fd = any_fd();
    mode_t mode = PICK(0600, 0644, 0666);
    if (EITHER_WAY(fstat, fd, &status) != 0 || EITHER_WAY(fchmod, fd, mode) != 0)
        return -1;
    return status.st_size << 20 | (long)status.st_nlink << 16 | status.st_mode;
}

static long call_fsync(void)
{
    int fd = any_fd();
    return draw(2) ? EITHER_WAY(fsync, fd) : EITHER_WAY(syncfs, fd);
}

static long call_poll(void)
{
    struct pollfd entry = {any_fd(), POLLIN | POLLOUT, 0};
    return EITHER_WAY(poll, &entry, 1, 0) < 0 ? -1 : entry.revents;
}

static long call_flock(void)
{
    int fd = any_fd(), operation = (int)PICK(LOCK_SH, LOCK_EX, LOCK_EX, LOCK_UN) | LOCK_NB;
    return EITHER_WAY(flock, fd, operation);
}

static long call_lock_range(void)
{
    int fd = any_fd(), command = (int)PICK(F_SETLK, F_OFD_SETLK);
    struct flock range = {.l_type = (short)PICK(F_RDLCK, F_WRLCK, F_UNLCK)};
    range.l_start = (off_t)draw(4);
    range.l_len = (off_t)draw(3);
    has_posix_locks |= command == F_SETLK;
    return EITHER_WAY(fcntl, fd, command, &range);
}

static long call_rename(void)
{
    const char *name = any_name(), *other = any_name();
    return draw(2) ? EITHER_WAY(rename, name, other) : EITHER_WAY(unlink, name);
}

static long call_setrlimit(void)
{
    struct rlimit limit = {PICK(-1, -1, -1, -1, 0, 4500), RLIM_INFINITY};
    return EITHER_WAY(setrlimit, RLIMIT_FSIZE, &limit);
}

static long call_mmap(void)
{
    struct mapping *slot = &mappings[draw(MAPPINGS)];
    struct mapping made = {.length = PICK(10, 4096, 8192), .is_writable = draw(3)};
    int fd = any_fd(), protection = PROT_READ | (made.is_writable ? PROT_WRITE : 0);
    long start = EITHER_WAY(mmap, NULL, made.length, protection, MAP_SHARED, fd, 0L);
    if (start == -1)
        return -1;
    if (slot->start)
        munmap(slot->start, slot->length);
    made.start = (char *)start;
    *slot = made;
    return 0;
}

/* Stores only over written bytes, which lie within the file. Reads whole pages, which need not. */
static long call_use_mapping(void)
{
    struct mapping *mapping = &mappings[draw(MAPPINGS)];
    if (!mapping->start)
        return 0;
    char *byte = mapping->start + draw(mapping->length);
    if (mapping->is_writable && *byte)
        *byte = (char)('A' + turn.step % 26);
    if (draw(4) == 0 && EITHER_WAY(msync, mapping->start, mapping->length, MS_SYNC) != 0)
        return -1;
    return digest(mapping->start, (long)(mapping->length + PAGE - 1) / PAGE * PAGE);
}

static long call_munmap(void)
{
    struct mapping *slot = &mappings[draw(MAPPINGS)], old = *slot;
    slot->start = NULL;
    return old.start ? EITHER_WAY(munmap, old.start, old.length) : 0;
}

#define CALL(name, weight) {#name, call_##name, weight}
/* Those on mappings come last: a child of vfork leaves them out, as they are its parent's. */
static const struct call {
    const char *name;
    long (*make)(void);
    unsigned weight;
} calls[] = {
    CALL(open, 8),  CALL(close, 4),       CALL(dup, 3),        CALL(write, 12), CALL(read, 8),
    CALL(lseek, 8), CALL(ftruncate, 4),   CALL(fcntl, 3),      CALL(fstat, 2),  CALL(fsync, 1),
    CALL(poll, 1),  CALL(flock, 4),       CALL(lock_range, 4), CALL(rename, 1), CALL(setrlimit, 1),
    CALL(mmap, 3),  CALL(use_mapping, 8), CALL(munmap, 3),
};
enum { MAPPING_CALLS = 3 };

static bool is_skipped(void)
{
    for (char **word = arguments + 4; *word; word++)
        if (strtol(*word, NULL, 10) == turn.step)
            return true;
    return false;
}

static void make_call(size_t choices)
{
    unsigned total = 0;
    for (size_t i = 0; i < choices; i++)
        total += calls[i].weight;
    const struct call *call = calls;
    for (unsigned left = draw(total); left >= call->weight; call++)
        left -= call->weight;
    if (is_skipped())
        return;
    size_signals = 0;
    errno = UNTOUCHED_ERRNO;
    long result = call->make();
    const char *error = errno == UNTOUCHED_ERRNO ? "ok" : strerrorname_np(errno);
    dprintf(STDOUT_FILENO, "%d %s %s %lx signals %d process %d raw %d\n", turn.step, call->name,
            error, result, size_signals, self, is_raw);
}

static void take_turns(void);

static void wait_for_turn(void)
{
    alarm(30); /* in case the process that has the turn dies */
    if (read(FIRST_PIPE + 2 * self, &turn, sizeof turn) != sizeof turn || turn.step == INT32_MAX)
        _exit(0);
    struct pollfd end = {turn.leaving ? (int)syscall(SYS_pidfd_open, turn.leaving, 0) : -1, POLLIN,
                         0};
    if (end.fd >= 0) {
        poll(&end, 1, -1);
        close(end.fd);
    }
    turn.leaving = 0;
}

static void give_turn(int process)
{
    if (write(FIRST_PIPE + 2 * process + 1, &turn, sizeof turn) != sizeof turn)
        _exit(1);
}

static int start_child(void *number)
{
    self = (int)(long)number;
    has_posix_locks = false;
    wait_for_turn();
    take_turns();
    return 0;
}

/* The next program learns which process it is from its first argument. */
static char **arguments_for(int process)
{
    static char name[2];
    name[0] = (char)('0' + process);
    arguments[0] = name;
    return arguments;
}

/* The volume keeps a POSIX lock if exec closes only some descriptors of its file. */
static _Noreturn void run_exec(int process)
{
    for (int fd = FIRST_FD; has_posix_locks && fd < FIRST_FD + FDS; fd++)
        if (fcntl(fd, F_GETFD) == FD_CLOEXEC)
            close(fd);
    execv("/proc/self/exe", arguments_for(process));
    _exit(1);
}

/* Runs in the parent's memory, so the parent sees how many steps it has taken. */
static int call_then_exec(void *number)
{
    for (int count = (int)draw(6); count > 0; count--) {
        next_step();
        make_call(COUNT(calls) - MAPPING_CALLS);
    }
    run_exec((int)(long)number);
}

/* Returns in the parent only, and says how the child was made. */
static const char *make_child(long child)
{
    char *stack = malloc(STACK_BYTES); /* a new one: this process may be running on the last */
    char *top = stack + STACK_BYTES;
    pid_t pid;
    switch (draw(7)) {
    case 0:
        return fork() ? "fork" : (start_child((void *)child), NULL);
    case 1:
        return _Fork() ? "_Fork" : (start_child((void *)child), NULL);
    case 2:
        return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) ? "SYS_clone"
                                                       : (start_child((void *)child), NULL);
    case 3:
        clone(start_child, top, SIGCHLD, (void *)child);
        return "clone";
    case 4:
        clone(call_then_exec, top, SIGCHLD | CLONE_VM | CLONE_VFORK, (void *)child);
        return "CLONE_VM";
    case 5:
        if (vfork() == 0)
            call_then_exec((void *)child);
        return "vfork";
    default:
        posix_spawn(&pid, "/proc/self/exe", NULL, NULL, arguments_for((int)child), environ);
        return "posix_spawn";
    }
}

/* Makes a child, runs exec or exits, or only lets another process go on. */
static void change_process(void)
{
    int other = (int)draw(PROCESSES), choice = (int)draw(8), step = turn.step;
    if (!(turn.alive & 1U << other)) {
        turn.alive |= 1U << other;
        dprintf(STDOUT_FILENO, "%d %s ok\n", step, make_child(other));
    } else if (choice == 0) {
        dprintf(STDOUT_FILENO, "%d exec ok\n", step);
        give_turn(self);
        run_exec(self);
    } else if (choice < 3 && self != 0 && other != self) {
        dprintf(STDOUT_FILENO, "%d exit ok\n", step);
        turn.alive &= ~(1U << self);
        turn.leaving = getpid();
        give_turn(other);
        _exit(0);
    }
    give_turn(other);
    wait_for_turn();
}

static void take_turns(void)
{
    while (turn.step < steps) {
        next_step();
        if (draw(6) == 0)
            change_process();
        else
            make_call(COUNT(calls));
    }
    turn.step = INT32_MAX;
    for (int process = 0; process < PROCESSES; process++)
        give_turn(process);
    _exit(0);
}

static void count_size_signal(int number __attribute__((unused)))
{
    size_signals++;
}

int main(int count __attribute__((unused)), char **words)
{
    arguments = words;
    seed = strtoul(words[2], NULL, 10);
    steps = (int)strtol(words[3], NULL, 10);
    signal(SIGXFSZ, count_size_signal);
    signal(SIGCHLD, SIG_IGN);
    if (strlen(words[0]) == 1)
        return start_child((void *)(long)(words[0][0] - '0'));
    closefrom(FIRST_FD);
    for (int process = 0, ends[2]; process < PROCESSES; process++)
        if (pipe(ends) || dup2(ends[0], FIRST_PIPE + 2 * process) < 0 ||
            dup2(ends[1], FIRST_PIPE + 2 * process + 1) < 0 || close(ends[0]) || close(ends[1]))
            return 1;
    if (mkdir(words[1], 0755) != 0 || chdir(words[1]) != 0)
        return 1;
    turn.alive = 1;
    take_turns();
}

/* NOLINTEND(clang-analyzer-unix.*,bugprone-unsafe-functions) */
