/* A library that is preloaded into tracked runs alone.
 *
 * The C library's scans read whole vectors, beyond the byte that decides their result. The search
 * would have to try every value that a crash can leave in those bytes. These take their place, and
 * stop at that byte, or in memcmp at its word. Their loads are tracked like any others.
 */
#include <stddef.h>
#include <stdint.h>

/* The loads are volatile so that the compiler neither widens them nor calls the C library. */
typedef const volatile unsigned char byte;
typedef const volatile uint64_t __attribute__((may_alias, aligned(1))) word;

int memcmp(const void *one, const void *other, size_t size)
{
    byte *left = one;
    byte *right = other;
    size_t at = 0;
    while (size - at >= sizeof(word) && *(word *)(left + at) == *(word *)(right + at))
        at += sizeof(word);
    while (at < size && left[at] == right[at])
        at++;
    return at < size ? left[at] - right[at] : 0;
}

int bcmp(const void *one, const void *other, size_t size) __attribute__((alias("memcmp")));

static int compare_strings(byte *left, byte *right, size_t size)
{
    for (size_t at = 0; at < size; at++) {
        int letter = left[at];
        int difference = letter - right[at];
        if (difference != 0 || letter == 0)
            return difference;
    }
    return 0;
}

int strncmp(const char *one, const char *other, size_t size)
{
    return compare_strings((byte *)one, (byte *)other, size);
}

int strcmp(const char *one, const char *other)
{
    return compare_strings((byte *)one, (byte *)other, SIZE_MAX);
}

/* Returns `size` if none of those bytes is the wanted one. */
static size_t position_of(unsigned char wanted, byte *bytes, size_t size)
{
    size_t at = 0;
    while (at < size && bytes[at] != wanted)
        at++;
    return at;
}

void *memchr(const void *start, int wanted, size_t size)
{
    size_t at = position_of(wanted, start, size);
    return at < size ? (char *)start + at : NULL;
}

size_t strnlen(const char *text, size_t size)
{
    return position_of(0, (byte *)text, size);
}

size_t strlen(const char *text)
{
    return position_of(0, (byte *)text, SIZE_MAX);
}
