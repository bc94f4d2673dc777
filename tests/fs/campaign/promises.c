/* Promises that no workload file can test: of mkfs, of the space that fallocate reserves, and of
 * mappings. Usage: promises prepare|observe|remake|reserve|sync|map-to-read|map-to-write POOL */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIMURGH_STEPS
#include "crashline.h"
#include "simurghfs.h"

enum { OLD_BYTES = 64 << 10, NEW_BYTES = 128 << 10, BLOCK_BYTES = 4096, OLD_SECONDS = 5 };

static long must(long result)
{
    if (result < 0) {
        fprintf(stderr, "%s\n", strerror((int)-result));
        exit(1);
    }
    return result;
}

static struct simurgh *mount_pool(const char *pool)
{
    struct simurgh *volume = NULL;
    must(simurgh_mount(pool, NULL, &volume, NULL));
    return volume;
}

/* The old volume has one file: a hole, and then one block. */
static void prepare(const char *pool)
{
    must(simurgh_mkfs(pool, OLD_BYTES, SIMURGH_OVERWRITE, NULL));
    struct simurgh *volume = mount_pool(pool);
    int file = (int)must(simurgh_open(volume, AT_FDCWD, "f", O_CREAT | O_RDWR, 0600));
    must(simurgh_pwrite(volume, file, "x", 1, BLOCK_BYTES));
    must(simurgh_utimens(volume, AT_FDCWD, "f", (struct timespec[]){{0}, {OLD_SECONDS, 0}}, 0));
    simurgh_unmount(volume);
    must(truncate(pool, NEW_BYTES));
}

static const char *last_step;

static void die_after_last_step(const char *action, uint64_t subject __attribute__((unused)))
{
    static int taken;
    if (taken)
        _exit(0);
    taken = strcmp(action, last_step) == 0;
}

/* Makes the call in a child that dies after that step, and then again to its end. */
static void twice(struct simurgh *volume, int file, int (*call)(struct simurgh *, int),
                  const char *step)
{
    if (fork() == 0) {
        last_step = step;
        simurgh_step_hook = die_after_last_step;
        call(volume, file);
        abort();
    }
    int status = 1;
    wait(&status);
    must(-status);
    must(call(volume, file));
}

static int fill_hole(struct simurgh *volume, int file)
{
    return simurgh_fallocate(volume, file, 0, 0, BLOCK_BYTES);
}

static int sync_file(struct simurgh *volume, int file)
{
    return simurgh_sync(volume, file, 0, 0);
}

static void use(const char *pool, const char *action)
{
    struct simurgh *volume = mount_pool(pool);
    int file = (int)must(simurgh_open(volume, AT_FDCWD, "f", O_RDWR, 0));
    if (strcmp(action, "reserve") == 0) {
        twice(volume, file, fill_hole, "Blocks_Keep");
        return;
    }
    void *address = NULL;
    int protection = strcmp(action, "map-to-read") == 0 ? PROT_READ : PROT_READ | PROT_WRITE;
    must(simurgh_mmap(volume, file, &address, BLOCK_BYTES + 1, protection, MAP_SHARED, 0));
    if (strcmp(action, "sync") != 0)
        return;
    char *bytes = address;
    bytes[0] = bytes[BLOCK_BYTES] = 'y';
    munmap(address, BLOCK_BYTES + 1);
    twice(volume, file, sync_file, "Unlock");
}

static void observe(const char *pool)
{
    struct simurgh *volume = NULL;
    int error = simurgh_mount(pool, NULL, &volume, NULL);
    if (error == -EMEDIUMTYPE) {
        puts("foreign");
        return;
    }
    must(error);
    struct stat file = {0};
    char bytes[2] = "";
    simurgh_stat(volume, AT_FDCWD, "f", &file, 0);
    for (long i = 0; i < 2; i++)
        simurgh_pread(volume, simurgh_open(volume, AT_FDCWD, "f", O_RDONLY, 0), bytes + i, 1,
                      i * BLOCK_BYTES);
    simurgh_unmount(volume);
    struct simurgh_census census;
    must(simurgh_fsck(pool, NULL, NULL, &census, NULL));
    must(census.damage + census.leftovers ? -EUCLEAN : 0);
    printf("volume %lu file %ld time %s bytes %c%c\n", census.blocks,
           file.st_blocks * 512 / BLOCK_BYTES, file.st_mtime == OLD_SECONDS ? "old" : "new",
           bytes[0] ? bytes[0] : '0', bytes[1] ? bytes[1] : '0');
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    if (strcmp(argv[1], "prepare") == 0) {
        prepare(argv[2]);
    } else if (strcmp(argv[1], "observe") == 0) {
        observe(argv[2]);
    } else {
        CRASHLINE_OP_BEGIN(argv[1]);
        if (strcmp(argv[1], "remake") == 0)
            must(simurgh_mkfs(argv[2], NEW_BYTES, SIMURGH_OVERWRITE, NULL));
        else
            use(argv[2], argv[1]);
        CRASHLINE_OP_END();
    }
    return 0;
}
