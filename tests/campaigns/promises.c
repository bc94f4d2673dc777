/* Two promises that no workload file can test: that of mkfs (C20), and that the space of a
 * fallocate is reserved durably (C4). Usage: promises prepare|remake|reserve|observe POOL */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "crashline.h"
#include "simurghfs.h"

enum { OLD_BYTES = 64 << 10, NEW_BYTES = 128 << 10, BLOCK_BYTES = 4096 };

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
    simurgh_unmount(volume);
    must(truncate(pool, NEW_BYTES));
}

static void die_after_keeping(const char *action, uint64_t subject __attribute__((unused)))
{
    static int kept;
    if (kept)
        _exit(0);
    kept = strcmp(action, "Blocks_Keep") == 0;
}

/* The second fallocate finds the hole filled by a process that has died. */
static void reserve(const char *pool)
{
    struct simurgh *volume = mount_pool(pool);
    int file = (int)must(simurgh_open(volume, AT_FDCWD, "f", O_RDWR, 0));
    if (fork() == 0) {
        simurgh_step_hook = die_after_keeping;
        simurgh_fallocate(volume, file, 0, 0, BLOCK_BYTES);
        abort();
    }
    int status = 1;
    wait(&status);
    must(-status);
    must(simurgh_fallocate(volume, file, 0, 0, BLOCK_BYTES));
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
    simurgh_stat(volume, AT_FDCWD, "f", &file, 0);
    simurgh_unmount(volume);
    struct simurgh_census census;
    must(simurgh_fsck(pool, NULL, NULL, &census, NULL));
    must(census.damage + census.leftovers ? -EUCLEAN : 0);
    printf("%lu blocks, %ld of the file\n", census.blocks, file.st_blocks * 512 / BLOCK_BYTES);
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
            reserve(argv[2]);
        CRASHLINE_OP_END();
    }
    return 0;
}
