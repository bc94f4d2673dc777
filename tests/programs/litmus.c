/* The frame of a litmus test. The test gives the program in -DPROGRAM, and any second
 * thread's part in -DSECOND, in these instructions. */
#include "testing.h"

#ifndef PROGRAM
#define PROGRAM
#define WB "clwb"
#endif
#ifndef SECOND
#define SECOND
#endif

static const char *path;
static word *pool;
static word dram;

#define X (pool[0])
#define X2 (pool[1])
#define Y (pool[LINE])
#define Z (pool[2 * LINE])
#define ON(instruction, place) __asm__ volatile(instruction " %0" : "+m"(place) : : "memory")
#define CLFLUSH(place) ON("clflush", place)
#define WRITE_BACK(place) ON(WB, place)
#define LOCK_ADD(place) ON("lock addq $1,", place)
#define XCHG(place) __asm__ volatile("xchg %0, %1" : "+m"(place), "+r"((uint64_t){1}) : : "memory")
#define MOVNT(place) __asm__ volatile("movnti %1, %0" : "=m"(place) : "r"(1UL) : "memory")
/* NOLINTNEXTLINE(bugprone-macro-parentheses): asm takes a bare string */
#define PLAIN(instruction) __asm__ volatile(instruction : : : "memory", "rax", "rbx", "rcx", "rdx")
#define STORE_16_BYTES() PLAIN_AT_POOL("pcmpeqb %%xmm0, %%xmm0; movdqu %%xmm0, (%%rdi)")
#define REP_STOSB() PLAIN_AT_POOL("mov $16, %%ecx; mov $0xff, %%al; rep stosb")
#define PLAIN_AT_POOL(code)                                                                        \
    __asm__ volatile("mov %0, %%rdi;" code : : "r"(pool) : "memory", "rax", "rcx", "rdi", "xmm0")

/* The second thread exists beforehand, and neither runs a locked instruction meanwhile. */
static volatile int turn;

static void *second_thread(void *unused)
{
    turn = 1;
    while (turn != 2)
        ;
    SECOND;
    turn = 3;
    return unused;
}

void start_second_thread(void)
{
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, second_thread, NULL) == 0);
    while (turn != 1)
        ;
}

#define BEFORE_SECOND_THREAD(first)                                                                \
    start_second_thread();                                                                         \
    first;                                                                                         \
    for (turn = 2; turn != 3;)

/* The child says by a bare system call that it has stored, since a lock would be a fence. */
#define AFTER_KILLED_PROCESS(first)                                                                \
    int ends[2];                                                                                   \
    MUST(pipe(ends) == 0);                                                                         \
    pid_t child = (pid_t)syscall(SYS_fork);                                                        \
    if (child == 0) {                                                                              \
        first;                                                                                     \
        syscall(SYS_write, ends[1], "", 1);                                                        \
        syscall(SYS_pause);                                                                        \
    }                                                                                              \
    MUST(read(ends[0], &(char){0}, 1) == 1 && kill(child, SIGKILL) == 0 && wait(NULL) == child);   \
    SECOND

void msync_through(int access)
{
    void *view = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open_pool(path, access), 0);
    MUST(msync(view, PAGE, MS_SYNC) == 0);
}

static void *store_x_in_turn(void *unused)
{
    for (turn = 1; turn != 2;)
        ;
    X = 1;
    return unused;
}

/* Valgrind runs one thread at a time. The other is waiting for its turn, and gets it when the call
 * starts. */
void store_x_during_fsync(void)
{
    pthread_t thread;
    int fd = open_pool(path, O_RDWR);
    MUST(pthread_create(&thread, NULL, store_x_in_turn, NULL) == 0);
    while (turn != 1)
        ;
    sched_yield();
    turn = 2;
    syscall(SYS_fsync, fd);
    while (X != 1)
        ;
}

int main(int argc, char **argv)
{
    MUST(argc == 2);
    pool = map_pool(path = argv[1]);
    dram = 0;
    PROGRAM;
    _exit(0);
}
