#include "kernel_mappings.h"

#include <sys/mman.h>

#include "numbers.h"

#define LINE_BYTES 160

struct lines {
    int fd;
    ssize_t used, filled;
    char text[PAGE_BYTES];
};

/* Reads the start of the next line, and skips its rest. Returns false at the end. */
static bool next_line(struct lines *lines, char line[LINE_BYTES])
{
    for (size_t length = 0;;) {
        if (lines->used == lines->filled) {
            lines->filled = HOST(read)(lines->fd, lines->text, sizeof lines->text);
            lines->used = 0;
        }
        if (lines->filled <= 0)
            return false;
        char letter = lines->text[lines->used++];
        line[length] = '\0';
        if (letter == '\n')
            return true;
        if (length < LINE_BYTES - 1)
            line[length++] = letter;
    }
}

/* A line is "START-END rwxp OFFSET DEVICE INODE NAME", and the lines ascend. */
static bool find_in(struct lines *lines, uintptr_t start, uintptr_t end,
                    struct kernel_mapping *found)
{
    char line[LINE_BYTES], *rest;
    for (uintptr_t covered = start; covered < end;) {
        if (!next_line(lines, line))
            return false;
        uintptr_t first = strtoul(line, &rest, 16), after = strtoul(rest + 1, &rest, 16);
        if (after <= covered)
            continue;
        int protection = (rest[1] == 'r' ? PROT_READ : 0) | (rest[2] == 'w' ? PROT_WRITE : 0) |
                         (rest[3] == 'x' ? PROT_EXEC : 0);
        if (first > covered || (covered != start && protection != found->protection))
            return false;
        if (covered == start) {
            found->protection = protection;
            snprintf(found->name, sizeof found->name, "%s", strchrnul(rest, '/'));
        }
        covered = after;
    }
    return true;
}

bool kernel_mapping_find(const void *start, size_t length, struct kernel_mapping *mapping)
{
    int before = errno;
    struct lines lines = {.fd = HOST(open)("/proc/self/maps", O_RDONLY | O_CLOEXEC)};
    bool found = find_in(&lines, (uintptr_t)start, (uintptr_t)start + length, mapping);
    close_on_host(lines.fd);
    errno = before;
    return found;
}
