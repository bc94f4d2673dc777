/* The frame of a litmus test. The test gives the program in -DPROGRAM, in these instructions. */
#include "testing.h"

#ifndef PROGRAM
#define PROGRAM
#define WB "clwb"
#endif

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
    sfence();
    Y = 1;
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

void let_second_thread_fence_and_store_y(void)
{
    for (turn = 2; turn != 3;)
        ;
}

int main(int argc, char **argv)
{
    MUST(argc == 2);
    pool = map_pool(argv[1]);
    dram = 0;
    PROGRAM;
    _exit(0);
}
