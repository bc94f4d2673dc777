/* Entering and leaving the library. A protected volume's pool and shared DRAM carry a memory
 * protection key that each thread's PKRU register denies, except between those two points. */
#ifndef SIMURGH_ENTRY_H
#define SIMURGH_ENTRY_H

#include <errno.h>
#include <stdint.h>

/* What a call has to restore: the rights that it found denied, and errno. Calls may nest. */
struct caller_state {
    uint32_t denied;
    int error;
};

static inline uint32_t pkru_read(void)
{
    uint32_t rights, unused;
    __asm__ volatile("rdpkru" : "=a"(rights), "=d"(unused) : "c"(0));
    return rights;
}

static inline void pkru_write(uint32_t rights)
{
    __asm__ volatile("wrpkru" : : "a"(rights), "c"(0), "d"(0) : "memory");
}

/* `pkru_bits` are the key's two in PKRU, or 0 without protection. */
static inline struct caller_state library_enter(uint32_t pkru_bits)
{
    if (__builtin_expect(!pkru_bits, 1))
        return (struct caller_state){0, errno};
    uint32_t rights = pkru_read();
    if (rights & pkru_bits)
        pkru_write(rights & ~pkru_bits);
    return (struct caller_state){rights & pkru_bits, errno};
}

static inline void library_leave(const struct caller_state *caller)
{
    if (__builtin_expect(caller->denied, 0))
        pkru_write(pkru_read() | caller->denied);
    errno = caller->error;
}

/* The first line of every function through which a program reaches the pool or the shared DRAM.
 * It calls library_enter now, and library_leave on every path out of that function. */
#define ENTRY(v)                                                                                   \
    __attribute__((cleanup(library_leave))) const struct caller_state caller =                     \
        library_enter((v)->pkru_bits)

#endif
