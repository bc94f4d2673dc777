/* Functions for --check-lib. */
#include "testing.h"

enum { LOGGED_BYTES = 2048 };

int log_image(const char *path)
{
    unsigned char image[LOGGED_BYTES];
    char text[2 * LOGGED_BYTES + 1] = "";
    int fd = open_pool(path, O_RDONLY);
    ssize_t bytes = read(fd, image, sizeof image);
    for (ssize_t i = 0; i < bytes; i++)
        sprintf(text + 2 * i, "%02x", image[i]);
    log_line(text);
    return close(fd);
}

static uint64_t mix(uint64_t state, uint64_t value)
{
    state = (state ^ value) * 0x9e3779b97f4a7c15ULL + 1;
    return state ^ state >> 31;
}

/* A random recovery, from WALK_SEED: each value that it reads decides where and how it goes on to
 * read or write. It logs a digest of all that it saw, and fails on a third of the digests. */
int random_walk(const char *path)
{
    static const size_t places[] = {0, 8, 64, 72, 128, 4, 56, 60, 17, 80, 136};
    const char *seed = getenv("WALK_SEED");
    uint64_t state = mix(seed ? strtoull(seed, NULL, 10) : 0, 0);
    int fd = open_pool(path, O_RDWR);
    char *views[] = {(char *)map_range(fd, PAGE, 0, MAP_SHARED),
                     (char *)map_range(fd, PAGE, 0, MAP_PRIVATE)};
    for (int step = 0; step < 8; step++) {
        size_t at = places[(state >> 8) % (sizeof places / sizeof *places)];
        size_t bytes = 1 << (state >> 20) % 4;
        char *view = views[(state >> 30) % 3 == 0];
        uint64_t value = 0;
        uint64_t action = (state >> 40) % 8;
        if (action < 4)
            memcpy(&value, view + at, bytes);
        else if (action == 4)
            MUST(pread(fd, &value, bytes, (off_t)at) > 0);
        else if (action == 5)
            MUST(pwrite(fd, &state, bytes, (off_t)at) > 0);
        else
            memcpy(view + at, &state, bytes);
        state = mix(state, value);
    }
    char text[32];
    snprintf(text, sizeof text, "%lx", state);
    log_line(text);
    munmap(views[0], PAGE);
    munmap(views[1], PAGE);
    close(fd);
    return state % 3 == 0;
}

/* Word 0 is a flag that promises the word in the next line. */
int published(const char *path)
{
    int fd = open_pool(path, O_RDWR);
    word *pool = map_range(fd, PAGE, 0, MAP_SHARED);
    close(fd);
    int broken = pool[0] && !pool[LINE];
    munmap((void *)pool, PAGE);
    return broken;
}

int published_as_256(const char *path)
{
    return 256 * published(path);
}

/* Each of these would pass everything after its first call, if what it leaves survived. */
int remembers_in_a_global(const char *path)
{
    static int calls;
    return calls++ ? 0 : published(path);
}

static int *on_the_heap;

__attribute__((constructor)) static void allocate(void)
{
    on_the_heap = calloc(1, sizeof *on_the_heap);
}

int remembers_on_the_heap(const char *path)
{
    return (*on_the_heap)++ ? 0 : published(path);
}

int remembers_in_a_descriptor(const char *path)
{
    return open_pool(path, O_RDONLY) > 5 ? 0 : published(path);
}

int remembers_in_a_mapping(const char *path)
{
    void *place = (void *)0x40000000;
    return mmap(place, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != place
               ? 0
               : published(path);
}

int remembers_in_the_kernel(const char *path)
{
    return umask(0123) == 0123 ? 0 : published(path);
}

int crashes(const char *path)
{
    return published(path) ? raise(SIGSEGV) : 0;
}

int hangs(const char *path)
{
    for (volatile int broken = published(path); broken;)
        ;
    return 0;
}
