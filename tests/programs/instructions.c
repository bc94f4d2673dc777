/* Every kind of store, flush and fence. */
#include <asm/prctl.h>
#include <cpuid.h>
#include <setjmp.h>

#include "testing.h"

static const unsigned char pattern[32] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdef";

/* Runs the code with the pool in rdi and the pattern in rsi and ymm0. */
#define WITH_POOL(name, code)                                                                      \
    static int name(const char *path)                                                              \
    {                                                                                              \
        word *pool = map_pool(path);                                                               \
        const void *source = pattern;                                                              \
        __asm__ volatile("vmovdqu (%%rsi), %%ymm0;" code                                           \
                         : "+D"(pool), "+S"(source)                                                \
                         :                                                                         \
                         : "memory", "cc", "rax", "rbx", "rcx", "rdx", "r9", "r12", "r13", "xmm0", \
                           "xmm1", "xmm9");                                                        \
        return 0;                                                                                  \
    }

/* clang-format off */
WITH_POOL(scalars, "movb $1, 1(%%rdi); movw $2, 2(%%rdi); movl $3, 4(%%rdi); movq $4, 60(%%rdi)")
WITH_POOL(vectors, "movdqu %%xmm0, 3(%%rdi); vmovdqu %%ymm0, 64(%%rdi)")
WITH_POOL(masked_lanes, "vpcmpeqb %%ymm1, %%ymm1, %%ymm1; vpsrldq $8, %%ymm1, %%ymm1;"
                        "vmaskmovps %%ymm0, %%ymm1, (%%rdi)")
WITH_POOL(masked_bytes, "mov $0x80008080, %%eax; movd %%eax, %%xmm9; maskmovdqu %%xmm9, %%xmm0;"
                        "add $64, %%rdi; vmaskmovdqu %%xmm9, %%xmm0;"
                        "add $64, %%rdi; movd %%eax, %%mm3; movq (%%rsi), %%mm0;"
                        "maskmovq %%mm3, %%mm0; emms")
WITH_POOL(strings, "mov $20, %%ecx; rep movsb; mov $3, %%ecx; mov $-1, %%rax; rep stosq;"
                   "xor %%ecx, %%ecx; rep stosb; stosb")
WITH_POOL(backwards, "add $19, %%rdi; add $19, %%rsi; mov $20, %%ecx; std; rep movsb; cld")
WITH_POOL(long_string, "add $3, %%rdi; mov $1000000, %%ecx; mov $7, %%al; rep stosb")
WITH_POOL(x87, "fld1; fsts (%%rdi); fstl 8(%%rdi); fstpt 16(%%rdi)")
WITH_POOL(saved_state, "fxsave (%%rdi)")
WITH_POOL(atomics, "lock addq $5, (%%rdi); mov $7, %%eax; xchg %%eax, 8(%%rdi);"
                   "mov $5, %%eax; mov $6, %%ecx; lock cmpxchg %%rcx, (%%rdi);"
                   "lock cmpxchg %%rcx, 16(%%rdi);"
                   "xor %%eax, %%eax; xor %%edx, %%edx; mov $1, %%ebx; lock cmpxchg16b 32(%%rdi)")
WITH_POOL(non_temporal, "mov $9, %%eax; movnti %%eax, (%%rdi); movntdq %%xmm0, 16(%%rdi);"
                        "movntps %%xmm0, 32(%%rdi); vmovntdq %%ymm0, 64(%%rdi)")
WITH_POOL(fences, "movb $1, (%%rdi); sfence; lfence; mfence; cpuid; lock orq $0, (%%rsp);"
                  "clwb (%%rdi); lock orq $0, (%%rsp)")
/* clang-format on */

/* Line N is flushed by the Nth addressing form. */
#define FLUSH_FORMS(name, flush)                                                                   \
    static int name(const char *path)                                                              \
    {                                                                                              \
        word *pool = map_range(open_pool(path, O_RDWR), PAGE, 0, MAP_SHARED);                      \
        void *low = mmap((void *)0x30000000, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, \
                         open_pool(path, O_RDWR), 0);                                              \
        MUST(low != MAP_FAILED && syscall(SYS_arch_prctl, ARCH_SET_GS, pool) == 0);                \
        MUST(mmap(in_reach, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,                  \
                  open_pool(path, O_RDWR), 0) != MAP_FAILED);                                      \
        pool[0] = 1;                                                                               \
        __asm__ volatile(".macro flush at:vararg; " flush " \\at; .endm;"                          \
                         "flush (%%rdi); flush 100(%%rdi); flush 128(%%rdi);"                      \
                         "lea 256(%%rdi), %%r13; flush -1(%%r13); flush (%%r13);"                  \
                         "lea 320(%%rdi), %%r12; flush (%%r12);"                                   \
                         "mov $48, %%r9d; flush (%%rdi,%%r9,8);"                                   \
                         "lea 448(%%rdi), %%r12; shr $1, %%r12; flush (,%%r12,2);"                 \
                         "flush 0x30000200; mov $0x130000240, %%rax; flush (%%eax);"               \
                         "flush %%gs:640; flush in_reach+704(%%rip); .purgem flush"                \
                         :                                                                         \
                         : "D"(pool)                                                               \
                         : "memory", "cc", "rax", "r9", "r12", "r13");                             \
        return 0;                                                                                  \
    }

_Alignas(PAGE) char in_reach[PAGE];

FLUSH_FORMS(clflush_forms, "clflush")
FLUSH_FORMS(clflushopt_forms, "clflushopt")
FLUSH_FORMS(clwb_forms, "clwb")

static sigjmp_buf escape;
static word *guarded;

static void on_fault(int number)
{
    (void)number;
    static int faults;
    if (faults++ == 0)
        siglongjmp(escape, 1);
    syscall(SYS_mprotect, guarded, PAGE, PROT_READ | PROT_WRITE);
}

static int faulting(const char *path)
{
    guarded = map_pool(path);
    MUST(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault}, NULL) == 0);
    MUST(mprotect((void *)guarded, PAGE, PROT_READ) == 0);
    if (!sigsetjmp(escape, 1))
        guarded[0] = 1; /* abandoned */
    guarded[1] = 2;     /* faults, and is then made again */
    return 0;
}

static int features(const char *path)
{
    unsigned registers[4];
    __cpuid_count(7, 0, registers[0], registers[1], registers[2], registers[3]);
    map_pool(path)[0] = registers[1] & (bit_CLWB | bit_CLFLUSHOPT);
    return 0;
}

static int undecodable(const char *path)
{
    map_pool(path)[0] = 1;
    /* In a child whose death is ignored, so that only the recorder can notice. */
    if (fork() == 0)
        __asm__ volatile("vpxord %zmm0, %zmm0, %zmm0");
    wait(NULL);
    return 0;
}

MAIN(CASE(scalars), CASE(vectors), CASE(masked_lanes), CASE(masked_bytes), CASE(strings),
     CASE(backwards), CASE(long_string), CASE(x87), CASE(saved_state), CASE(atomics),
     CASE(non_temporal), CASE(fences), CASE(clflush_forms), CASE(clflushopt_forms),
     CASE(clwb_forms), CASE(faulting), CASE(features), CASE(undecodable))
