/* Memory protection keys. A protected volume's pool and shared DRAM carry a key that each thread's
 * PKRU register denies, except between ENTRY() and the end of its scope. */
#ifndef SIMURGH_KEYS_H
#define SIMURGH_KEYS_H

#include <errno.h>
#include <stdint.h>

/* What a call has to restore: the rights that it found denied, and errno. Calls may nest. */
struct admission {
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

/* `key_bits` are the key's two in PKRU, or 0 without protection. */
static inline struct admission admit(uint32_t key_bits)
{
    if (__builtin_expect(!key_bits, 1))
        return (struct admission){0, errno};
    uint32_t rights = pkru_read();
    if (rights & key_bits)
        pkru_write(rights & ~key_bits);
    return (struct admission){rights & key_bits, errno};
}

static inline void dismiss(const struct admission *admission)
{
    if (__builtin_expect(admission->denied, 0))
        pkru_write(pkru_read() | admission->denied);
    errno = admission->error;
}

/* The first line of every function through which a program reaches the pool or the shared DRAM. */
#define ENTRY(v)                                                                                   \
    __attribute__((cleanup(dismiss))) const struct admission admission = admit((v)->key_bits)

#endif
