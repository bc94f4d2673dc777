/* A checker that takes its rules as arguments: `rules RULE... POOL`. A and B number words.
 *   A:needs:B   if A is set, so is B          A:hangs:B   the same, but it hangs if not
 *   A:equals:B  they are equal                A:crashes:B the same as needs, but it dies if not
 *   A:is-set:A  A is set, as a magic number is
 * The rules are tried in order. A file that is shorter than a page is no pool. */
#include "testing.h"

static int breaks(const char *rule, word *pool)
{
    char *verb;
    uint64_t first = pool[strtoul(rule, &verb, 10)];
    word *second = &pool[strtoul(strrchr(rule, ':') + 1, NULL, 10)];
    if (strstr(verb, "is-set"))
        return !first;
    if (strstr(verb, "equals"))
        return first != *second;
    if (!first || *second)
        return 0;
    if (strstr(verb, "hangs"))
        pause();
    if (strstr(verb, "crashes"))
        raise(SIGSEGV);
    return 1;
}

int main(int argc, char **argv)
{
    int fd = open_pool(argv[argc - 1], O_RDWR);
    off_t bytes = lseek(fd, 0, SEEK_END);
    if (bytes < PAGE)
        return 1;
    word *pool = map_range(fd, bytes, 0, MAP_SHARED);
    for (int i = 1; i < argc - 1; i++)
        if (breaks(argv[i], pool))
            return 1;
    return 0;
}
