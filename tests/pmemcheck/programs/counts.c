/* What pmemcheck counts in its own way: counts POOL CASE */
#include <immintrin.h>
#include <pthread.h>
#include <string.h>

#include "requests.h"

static volatile unsigned char *pool;

__attribute__((noinline)) static void small_memset(void)
{
    pool[0] = 1;
    pool[1] = 1; /* last of the memset */
}

__attribute__((noinline)) static void fill(int bytes)
{
    for (volatile int i = 0; i < bytes; i++) /* never unrolled */
        pool[i] = 1;
}

static inline __attribute__((always_inline)) void inlined(void)
{
    pool[0] = 1; /* inlined store */
}

static void *leave_open(void *unused)
{
    ASK(BEGIN);
    ASK(ADD, pool, 8);
    return unused;
}

int main(int argc, char **argv)
{
    const char *name = argv[argc - 1];
    pool = (volatile unsigned char *)map_registered(argv[1]);
    if (strcmp(name, "memset") == 0) {
        small_memset();
    } else if (strcmp(name, "loop") == 0) {
        fill(argc + 1);
    } else if (strcmp(name, "inlined") == 0) {
        inlined();
    } else if (strcmp(name, "vector") == 0) {
        *(volatile __m128i *)pool = _mm_set1_epi32(argc);
    } else if (strcmp(name, "part") == 0) {
        *(volatile word *)pool = 1;
        pool[5] = 2;
    } else if (strcmp(name, "again") == 0) {
        fill(argc + 1);
        __asm__ volatile("clflushopt %0; clflush %0" : "+m"(*pool));
    } else if (strcmp(name, "elsewhere") == 0) {
        ASK(DO_FLUSH, 0x1234, 0x10);
        _mm_clflush((const void *)&name);
    } else if (strcmp(name, "threads") == 0) {
        for (int i = 0; i < 2; i++) {
            pthread_t thread;
            MUST(pthread_create(&thread, NULL, leave_open, NULL) == 0);
            MUST(pthread_join(thread, NULL) == 0);
        }
    }
    return 0;
}
