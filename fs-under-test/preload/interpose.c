/* Questions to the host that several files of the layer ask. */
#include "interpose.h"

#include <sys/mman.h>

bool is_unmapped(const void *pointer)
{
    int before = errno;
    unsigned char resident;
    void *page = (void *)((uintptr_t)pointer & ~(PAGE_BYTES - 1));
    bool unmapped = !pointer || (mincore(page, 1, &resident) != 0 && errno == ENOMEM);
    errno = before;
    return unmapped;
}

bool is_under_valgrind(void)
{
    static enum { UNKNOWN, NO, YES } known;
    if (LOAD(known) == UNKNOWN) {
        const char *preloaded = getenv("LD_PRELOAD");
        STORE(known, preloaded && strstr(preloaded, "vgpreload") ? YES : NO);
    }
    return LOAD(known) == YES;
}

void fd_link(int fd, char link[FD_LINK_BYTES])
{
    snprintf(link, FD_LINK_BYTES, "/proc/self/fd/%d", fd);
}
