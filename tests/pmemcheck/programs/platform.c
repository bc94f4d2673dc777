/* What is durable by the rules, but not on every file system or processor, and the twins. */
#include "requests.h"

static word *map_synchronously(const char *path)
{
    return map_range(open_pool(path, O_RDWR), PAGE, 0, MAP_SHARED_VALIDATE | MAP_SYNC);
}

static int store_and_persist(word *pool)
{
    pool[0] = 1;
    persist(pool);
    return 0;
}

static int sparse(const char *path)
{
    return store_and_persist(map_pool(path));
}

static int with_map_sync(const char *path)
{
    return store_and_persist(map_synchronously(path));
}

static int written_out(const char *path)
{
    static const char zeros[2 * PAGE];
    int fd = open_pool(path, O_RDWR);
    MUST(write(fd, zeros, sizeof zeros) == sizeof zeros && fsync(fd) == 0);
    return sparse(path);
}

static int publish(const char *path, int fences)
{
    word *pool = map_synchronously(path);
    pool[0] = 1;
    __asm__ volatile("clflush %0" : "+m"(pool[0]) : : "memory"); /* unfenced-clflush */
    if (fences)
        sfence();
    return store_and_persist(pool + LINE);
}

static int bare_clflush(const char *path)
{
    return publish(path, 0);
}

static int fenced_clflush(const char *path)
{
    return publish(path, 1);
}

MAIN(CASE(sparse), CASE(with_map_sync), CASE(written_out), CASE(bare_clflush), CASE(fenced_clflush))
