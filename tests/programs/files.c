/* Every way to map, grow, write and sync the pool. */
#include <sys/sendfile.h>

#include "testing.h"

static int offsets(const char *path)
{
    int fd = open_pool(path, O_RDWR);
    word *whole = map_range(fd, 3 * PAGE, 0, MAP_SHARED);
    word *last = map_range(fd, PAGE, 2 * PAGE, MAP_SHARED);
    word *copy = map_range(fd, PAGE, 0, MAP_PRIVATE);
    last[1] = 1;
    copy[0] = 99;
    whole[2] = 2;
    /* A hole in the middle, then other memory in its place. */
    void *middle = (char *)whole + PAGE;
    MUST(mmap(middle, PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == middle);
    whole[PAGE / 8] = 99;
    whole[2 * PAGE / 8] = 3;
    return 0;
}

static int remapped(const char *path)
{
    int fd = open_pool(path, O_RDWR);
    word *small = map_range(fd, PAGE, PAGE, MAP_SHARED);
    small[0] = 1;
    void *target = (void *)map_range(-1, 2 * PAGE, 0, MAP_PRIVATE | MAP_ANONYMOUS);
    word *large = mremap((void *)small, PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target);
    MUST(large != MAP_FAILED);
    large[PAGE / 8] = 2;
    munmap((void *)large, 2 * PAGE);
    map_range(-1, 2 * PAGE, 0, MAP_PRIVATE | MAP_ANONYMOUS)[0] = 99;
    return 0;
}

static int synchronous_mapping(const char *path)
{
    map_range(open_pool(path, O_RDWR), PAGE, 0, MAP_SHARED_VALIDATE | MAP_SYNC)[0] = 1;
    return 0;
}

static int huge(const char *path)
{
    map_pool(path)[(64ULL << 30) / 8 - 1] += 1;
    return 0;
}

static int created(const char *path)
{
    int fd = open_pool(path, O_RDWR | O_CREAT | O_EXCL);
    MUST(ftruncate(fd, PAGE) == 0);
    map_range(fd, PAGE, 0, MAP_SHARED)[0] = 1;
    MUST(posix_fallocate(fd, 0, 2 * PAGE) == 0);
    map_range(fd, PAGE, PAGE, MAP_SHARED)[0] = 2;
    return 0;
}

static int shrunk(const char *path)
{
    int fd = open_pool(path, O_RDWR);
    word *pool = map_range(fd, PAGE, 0, MAP_SHARED);
    pool[0] = -1ULL;
    pool[LINE] = 1;
    MUST(ftruncate(fd, 4) == 0);
    pool[1] = 99; /* past the end, so no part of the file */
    pool[1] = 0;
    MUST(ftruncate(fd, 128) == 0);
    return 0;
}

static int moved_in(const char *path)
{
    MUST(write(open_pool("other", O_WRONLY | O_CREAT), "data", 4) == 4);
    return rename("other", path);
}

static int kernel_writes(const char *path)
{
    int fd = open_pool(path, O_RDWR);
    int ends[2];
    MUST(pipe(ends) == 0 && write(ends[1], "readsplice", 10) == 10);
    MUST(read(ends[0], (char *)map_pool(path) + 5, 4) == 4);
    MUST(pwrite(fd, "pwrite", 6, 100) == 6);
    MUST(lseek(fd, 200, SEEK_SET) == 200 && write(fd, "write", 5) == 5);
    MUST(writev(fd, (struct iovec[]){{"wri", 3}, {"tev", 3}}, 2) == 6);
    MUST(splice(ends[0], NULL, fd, &(off64_t){300}, 6, 0) == 6);
    MUST(copy_file_range(fd, &(off64_t){100}, fd, &(off64_t){400}, 6, 0) == 6);
    MUST(sendfile(fd, open_pool(path, O_RDONLY), &(off_t){5}, 4) == 4);
    MUST(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 100, 2) == 0);
    MUST(write(open_pool(path, O_WRONLY | O_APPEND), "append", 6) == 6);
    return 0;
}

static int syncs(const char *path)
{
    int fd = open_pool(path, O_RDWR);
    char *second = (char *)map_range(fd, 2 * PAGE, PAGE, MAP_SHARED);
    second[0] = 1;
    MUST(msync(second, 1, MS_ASYNC) == 0 && fsync(open_pool("other", O_WRONLY | O_CREAT)) == 0);
    MUST(msync(second, PAGE + 1, MS_SYNC) == 0 && fsync(fd) == 0 && fdatasync(fd) == 0);
    MUST(pwrite(open_pool(path, O_WRONLY | O_DSYNC), "dsync", 5, 8) == 5);
    MUST(pwritev2(fd, &(struct iovec){"sync", 4}, 1, 16, RWF_SYNC) == 4);
    return 0;
}

/* Has a process outside the workload write the pool, through two named pipes. */
static int outsider(const char *path)
{
    map_pool(path)[0] = 1;
    close(open_pool("go", O_WRONLY));
    close(open_pool("done", O_RDONLY));
    return 0;
}

MAIN(CASE(offsets), CASE(remapped), CASE(synchronous_mapping), CASE(huge), CASE(created),
     CASE(shrunk), CASE(moved_in), CASE(kernel_writes), CASE(syncs), CASE(outsider))
