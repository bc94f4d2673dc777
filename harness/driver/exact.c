/* The C library's scans read whole vectors, beyond the end of a name. The search would have to try
 * every value that a crash can leave in those bytes. These take their place, and read no more than
 * they are asked to. */
#include <stdint.h>
#include <string.h>

typedef uint64_t __attribute__((may_alias, aligned(1))) any_word;

int memcmp(const void *one, const void *other, size_t size)
{
    const volatile unsigned char *a = one, *b = other;
    size_t at = 0;
    while (at + 8 <= size &&
           *(const volatile any_word *)(a + at) == *(const volatile any_word *)(b + at))
        at += 8;
    while (at < size && a[at] == b[at])
        at++;
    return at < size ? a[at] - b[at] : 0;
}

void *memchr(const void *start, int wanted, size_t size)
{
    const volatile unsigned char *bytes = start;
    for (size_t at = 0; at < size; at++)
        if (bytes[at] == (unsigned char)wanted)
            return (char *)start + at;
    return NULL;
}

size_t strnlen(const char *text, size_t size)
{
    const char *end = memchr(text, 0, size);
    return end ? (size_t)(end - text) : size;
}
