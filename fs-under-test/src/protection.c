/* Putting a volume behind a protection key. */
#include <cpuid.h>
#include <sys/mman.h>

#include "protection.h"

#define CPUID_OSPKE (1U << 4)
#define PKRU_BITS_PER_KEY 2

/* One key serves all volumes and is never freed: a thread could keep its rights to a key that is
 * handed out again. Threads start with all keys denied, and so do signal handlers. */
static int key = -1, key_error;

static void allocate_key(void)
{
    unsigned a, b, c = 0, d;
    __get_cpuid_count(7, 0, &a, &b, &c, &d);
    errno = ENOTSUP;
    key = c & CPUID_OSPKE ? pkey_alloc(0, PKEY_DISABLE_ACCESS) : -1;
    key_error = errno;
}

int protection_obtain_key(struct simurgh *v, struct simurgh_cause *cause)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, allocate_key);
    if (key < 0 && key_error == ENOSPC)
        return refuse(cause, ENOKEY, "this process has no memory protection key left");
    if (key < 0)
        return refuse(cause, ENOKEY, "this processor or kernel has no memory protection keys");
    v->pkru_bits = (PKEY_DISABLE_ACCESS | PKEY_DISABLE_WRITE) << PKRU_BITS_PER_KEY * key;
    return 0;
}

int protection_apply(const struct simurgh *v, void *start, size_t bytes,
                     struct simurgh_cause *cause)
{
    if (!v->pkru_bits || pkey_mprotect(start, bytes, PROT_READ | PROT_WRITE, key) == 0)
        return 0;
    return refuse_errno(cause, "give it a protection key");
}

static bool overlaps(const void *buffer, size_t size, const void *start, size_t bytes)
{
    return (uintptr_t)buffer - (uintptr_t)start < bytes ||
           (uintptr_t)start - (uintptr_t)buffer < size;
}

bool protection_covers(const struct simurgh *v, const void *buffer, size_t size)
{
    return overlaps(buffer, size, v->pool.base, v->pool.file_bytes) ||
           overlaps(buffer, size, v->shared, v->shared_bytes);
}
