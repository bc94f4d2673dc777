/* Checkers whose reads a tracked run could miss. Most hold that word 0 is a flag that promises the
 * word in the next line. Those that look at holes hold that page 1 promises page 2. */
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <time.h>
#include <valgrind/valgrind.h>

#include "testing.h"

enum { RECORDS = 4, EXIT_UNSUPPORTED = 77 };

static int is_broken(word *pool)
{
    return pool[0] && pool[LINE] != 1;
}

static int opening(const char *path)
{
    return map_pool(path)[0] > 1;
}

/* The helpers say what they find, and leave the status to `grep`. */
static int helper(const char *path)
{
    word *pool =
        strcmp(path, "-") == 0 ? map_range(STDIN_FILENO, PAGE, 0, MAP_PRIVATE) : map_pool(path);
    return puts(is_broken(pool) ? "broken" : "whole") < 0;
}

static int asking_valgrind(const char *path)
{
    word *pool = map_pool(path);
    return pool[0] && !RUNNING_ON_VALGRIND && is_broken(pool);
}

static int sees_valgrind(void)
{
    const char *preloaded = getenv("LD_PRELOAD");
    return preloaded && strstr(preloaded, "vgpreload");
}

static int sensing_valgrind(const char *path)
{
    word *pool = map_pool(path);
    return pool[0] && !sees_valgrind() && is_broken(pool);
}

static unsigned early_seed;

__attribute__((constructor)) static void seed_early(void)
{
    MUST(getrandom(&early_seed, sizeof early_seed, 0) > 0);
}

static int spot_check(const char *path, unsigned seed)
{
    word *pool = map_pool(path);
    srand(seed);
    return pool[0] && pool[LINE * (1 + rand() % RECORDS)] != 1;
}

static int random_by_pid(const char *path)
{
    return spot_check(path, getpid());
}

static int random_by_time(const char *path)
{
    return spot_check(path, time(NULL));
}

static int random_before_main(const char *path)
{
    return spot_check(path, early_seed);
}

/* Reads every word, and then judges a few of the words in the second page, or all of them. */
static int check_copy(const char *path, unsigned samples)
{
    uint64_t copy[2 * PAGE / 8];
    MUST(read(open_pool(path, O_RDONLY), copy, sizeof copy) == sizeof copy);
    srand(early_seed);
    for (unsigned i = 0; i < samples; i++)
        if (copy[0] && !copy[PAGE / 8 + (samples < PAGE / 8 ? (unsigned)rand() % (PAGE / 8) : i)])
            return 1;
    return 0;
}

static int sampling_a_copy(const char *path)
{
    return check_copy(path, 2);
}

static int checking_a_copy(const char *path)
{
    return check_copy(path, PAGE / 8);
}

/* Does all that a random checker does, but checks every record. */
static int in_random_order(const char *path)
{
    struct stat status;
    unsigned first;
    word *pool = map_pool(path);
    MUST(stat(path, &status) == 0 && status.st_size > 0 && getrandom(&first, sizeof first, 0) > 0);
    first += RUNNING_ON_VALGRIND + getpid() + time(NULL);
    int broken = 0;
    for (unsigned i = 0; pool[0] && i < RECORDS; i++)
        broken |= pool[LINE * (1 + (first + i) % RECORDS)] != 1;
    return broken;
}

static int by_seek_data(const char *path)
{
    int fd = open_pool(path, O_RDONLY);
    return lseek(fd, PAGE, SEEK_DATA) == PAGE && lseek(fd, 2 * PAGE, SEEK_DATA) != 2 * PAGE;
}

static int by_seek_hole(const char *path)
{
    return lseek(open_pool(path, O_RDONLY), PAGE, SEEK_HOLE) == 2 * PAGE;
}

static int by_mincore(const char *path)
{
    unsigned char resident[3];
    MUST(mincore((void *)map_pool(path), 3 * PAGE, resident) == 0);
    return (resident[1] & 1) && !(resident[2] & 1);
}

static int by_fiemap(const char *path)
{
    int has_data[3] = {0};
    for (int page = 1; page <= 2; page++) {
        struct fiemap map = {.fm_start = page * PAGE, .fm_length = PAGE};
        if (ioctl(open_pool(path, O_RDONLY), FS_IOC_FIEMAP, &map) != 0)
            return EXIT_UNSUPPORTED;
        has_data[page] = map.fm_mapped_extents > 0;
    }
    return has_data[1] && !has_data[2];
}

static int lacks_a_page(const char *path, uint64_t blocks)
{
    return map_pool(path)[PAGE / 8] && blocks < 2 * PAGE / 512;
}

static int by_stat(const char *path)
{
    struct stat status;
    MUST(fstat(open_pool(path, O_RDONLY), &status) == 0);
    return lacks_a_page(path, status.st_blocks);
}

static int copying_stat(const char *path)
{
    struct stat status;
    MUST(stat(path, &status) == 0);
    volatile blkcnt_t copy = status.st_blocks;
    (void)copy;
    return is_broken(map_pool(path));
}

static int by_statx(const char *path)
{
    struct statx status;
    MUST(statx(AT_FDCWD, path, 0, STATX_BLOCKS, &status) == 0);
    return lacks_a_page(path, status.stx_blocks);
}

/* Fails unless exactly the pages of zeros are holes. Its own loads fill those holes on tmpfs. */
static int holes_are_the_zeros(const char *path)
{
    static const char zeros[PAGE];
    struct stat status;
    int fd = open_pool(path, O_RDONLY);
    int is_data[3];
    MUST(fstat(fd, &status) == 0);
    for (int page = 0; page < 3; page++)
        is_data[page] = lseek(fd, page * PAGE, SEEK_DATA) == page * PAGE;
    const char *bytes = mmap(NULL, 3 * PAGE, PROT_READ, MAP_SHARED, fd, 0);
    for (int page = 0; page < 3; page++)
        if (is_data[page] != (memcmp(bytes + page * PAGE, zeros, PAGE) != 0))
            return 1;
    return status.st_blocks != (is_data[0] + is_data[1] + is_data[2]) * PAGE / 512;
}

MAIN(CASE(opening), CASE(helper), CASE(asking_valgrind), CASE(sensing_valgrind),
     CASE(random_by_pid), CASE(random_by_time), CASE(random_before_main), CASE(in_random_order),
     CASE(by_seek_data), CASE(by_seek_hole), CASE(by_mincore), CASE(by_fiemap), CASE(by_stat),
     CASE(copying_stat), CASE(by_statx), CASE(holes_are_the_zeros), CASE(sampling_a_copy),
     CASE(checking_a_copy))
