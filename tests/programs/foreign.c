/* Programs that are not one thread on one file. Word 0 of the pool is a flag, which promises that
 * some data is 1. */
#include <errno.h>

#include "testing.h"

/* The pool's name with `.data` after it. */
static const char *beside(const char *path)
{
    static char name[4096];
    snprintf(name, sizeof name, "%s.data", path);
    return name;
}

static int publish(word *flag, word *data, int fences)
{
    *data = 1; /* the data */
    clwb(data);
    if (fences)
        sfence();
    *flag = 1; /* the flag */
    persist(flag);
    return 0;
}

static int two_fenced(const char *path)
{
    return publish(map_pool(path), map_pool(beside(path)), 1);
}

static int two_unfenced(const char *path)
{
    return publish(map_pool(path), map_pool(beside(path)), 0);
}

int check_two(const char *path)
{
    word *flag = map_pool(path);
    word *data = map_pool(beside(path));
    return *flag > *data;
}

static int check_first(const char *path)
{
    return *map_pool(path) > 1;
}

/* The second file is made, filled and removed while the flag says that it is there. */
static int journal(const char *path, int announces_early)
{
    word *flag = map_pool(path);
    *flag = announces_early;
    persist(flag);
    int fd = open_pool(beside(path), O_RDWR | O_CREAT | O_DSYNC);
    MUST(write(fd, "1", 1) == 1);
    *flag = 1;
    persist(flag);
    *flag = 0;
    persist(flag);
    return unlink(beside(path));
}

static int journal_in_time(const char *path)
{
    return journal(path, 0);
}

static int journal_late(const char *path)
{
    return journal(path, 1);
}

static int check_journal(const char *path)
{
    return *map_pool(path) && open(beside(path), O_RDONLY) < 0;
}

/* Recovery copies the flag into the second file and then clears it, in the wrong order or not. */
static int move_flag(const char *path, int fences)
{
    word *flag = map_pool(path);
    word *data = map_pool(beside(path));
    if (!flag[0])
        return flag[LINE] && !data[LINE];
    data[LINE] = 1;
    clwb(&data[LINE]);
    if (fences)
        sfence();
    flag[LINE] = 1;
    flag[0] = 0;
    persist(&flag[LINE]);
    return 0;
}

static int recover_fenced(const char *path)
{
    return move_flag(path, 1) || (map_pool(path)[LINE] && !map_pool(beside(path))[LINE]);
}

static int recover_unfenced(const char *path)
{
    return map_pool(path)[LINE] > map_pool(beside(path))[LINE] || move_flag(path, 0);
}

/* ---- side files ---- */

static int side_fd(int flags)
{
    const char *name = getenv("SHM_NAME");
    return name ? shm_open(name, flags, 0600) : (int)syscall(SYS_open, "side", flags, 0600);
}

/* The data is never flushed, but the side file has a copy. */
static int keep_aside(const char *path, int maps)
{
    int fd = side_fd(O_RDWR | O_CREAT);
    MUST(write(fd, "1", 1) == 1);
    if (maps == 1)
        map_range(fd, PAGE, 0, MAP_SHARED);
    if (maps >= 2) {
        void *start = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0);
        MUST(maps == 3 || mprotect(start, PAGE, PROT_READ | PROT_WRITE) == 0);
    }
    word *pool = map_pool(path);
    pool[LINE] = 1; /* only beside */
    pool[0] = 1;
    persist(pool);
    return 0;
}

static int side_mapped(const char *path)
{
    return keep_aside(path, 1);
}

static int side_made_writable(const char *path)
{
    return keep_aside(path, 2);
}

static int side_read_only(const char *path)
{
    int nameless = memfd_create("scratch", 0);
    MUST(ftruncate(nameless, PAGE) == 0);
    map_range(nameless, PAGE, 0, MAP_SHARED);
    map_range(open_pool("/dev/zero", O_RDWR), PAGE, 0, MAP_SHARED);
    return keep_aside(path, 3);
}

static int check_with_side(const char *path)
{
    word *pool = map_pool(path);
    return pool[0] > pool[LINE] && side_fd(O_RDONLY) < 0;
}

int check_side_is_new(const char *path)
{
    int fd = side_fd(O_RDWR | O_CREAT | O_EXCL);
    return (fd < 0) + (map_pool(path)[LINE] > map_pool(path)[0] + 1);
}

/* ---- hard-coded paths: `path` is the one to use, by raw system calls ---- */

static word *map_raw(const char *path)
{
    struct stat status;
    MUST(syscall(SYS_access, path, R_OK | W_OK) == 0 && syscall(SYS_lstat, path, &status) == 0);
    MUST(S_ISREG(status.st_mode) && status.st_size == PAGE);
    return map_range((int)syscall(SYS_open, path, O_RDWR), PAGE, 0, MAP_SHARED);
}

static int raw_create(const char *path)
{
    unlink(path);
    return ftruncate(open_pool(path, O_RDWR | O_CREAT | O_EXCL), PAGE);
}

static int raw_fenced(const char *path)
{
    word *pool = map_raw(path);
    return publish(pool, &pool[LINE], 1);
}

static int raw_unfenced(const char *path)
{
    word *pool = map_raw(path);
    return publish(pool, &pool[LINE], 0);
}

static int check_raw(const char *path)
{
    word *pool = map_raw(path);
    return pool[0] > pool[LINE];
}

/* ---- addresses ---- */

static word *map_at_address(const char *path)
{
    const char *how = getenv("HOW");
    const char *address = getenv("ADDRESS");
    MUST(how && address);
    void *wanted = (void *)strtoul(address, NULL, 16);
    int flags = strcmp(how, "hint") == 0 ? 0 : MAP_FIXED;
    if (strcmp(how, "noreplace") == 0)
        flags = MAP_FIXED_NOREPLACE;
    if (strcmp(how, "reserved") == 0)
        wanted = mmap(wanted, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int fd = open_pool(path, O_RDWR);
    void *start = mmap(wanted, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | flags, fd, 0);
    MUST(start != MAP_FAILED);
    if (flags == MAP_FIXED_NOREPLACE)
        MUST(mmap(wanted, PAGE, PROT_READ, MAP_SHARED | flags, fd, 0) == MAP_FAILED &&
             errno == EEXIST);
    return start;
}

static int store_pointer(const char *path)
{
    word *pool = map_at_address(path);
    pool[LINE] = 1;
    persist(&pool[LINE]);
    pool[0] = (uintptr_t)&pool[LINE];
    persist(pool);
    return 0;
}

static int check_pointer(const char *path)
{
    word *pool = map_at_address(path);
    return pool[0] && *(word *)pool[0] != 1;
}

static int far_apart(const char *path)
{
    word *pool = map_pool(path);
    return publish(pool, &pool[(199UL << 30) / sizeof *pool], 0);
}

static int check_far_apart(const char *path)
{
    word *pool = map_pool(path);
    return pool[0] > pool[(199UL << 30) / sizeof *pool];
}

/* ---- disks: the data is in the next sector ---- */

static int flushed_only(const char *path)
{
    word *pool = map_pool(path);
    return publish(pool, &pool[8 * LINE], 1);
}

static int synced(const char *path)
{
    int fd = open_pool(path, O_RDWR);
    MUST(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED_VALIDATE | MAP_SYNC, fd, 0) == MAP_FAILED);
    MUST(getenv("PMEM_IS_PMEM_FORCE") == NULL);
    word *pool = map_pool(path);
    pool[8 * LINE] = 1;
    MUST(syncfs(fd) == 0);
    pool[0] = 1;
    return msync((void *)pool, PAGE, MS_SYNC);
}

static int check_sectors(const char *path)
{
    word *pool = map_pool(path);
    return pool[0] > pool[8 * LINE];
}

MAIN(CASE(two_fenced), CASE(two_unfenced), CASE(check_two), CASE(check_first),
     CASE(journal_in_time), CASE(journal_late), CASE(check_journal), CASE(recover_fenced),
     CASE(recover_unfenced), CASE(side_mapped), CASE(side_made_writable), CASE(side_read_only),
     CASE(check_with_side), CASE(check_side_is_new), CASE(raw_create), CASE(raw_fenced),
     CASE(raw_unfenced), CASE(check_raw), CASE(store_pointer), CASE(check_pointer), CASE(far_apart),
     CASE(check_far_apart), CASE(flushed_only), CASE(synced), CASE(check_sectors))
