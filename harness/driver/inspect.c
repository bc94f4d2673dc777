/* The oracle of a campaign: recovers a crash image, prints its tree, and then puts it to use.
 *
 * It knows nothing of the workload. What it prints is for harness/crashline/fs/posix/trees.py to
 * judge; what is wrong whatever the workload was, it reports itself and exits with 1.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "crashline.h"
#include "driver.h"
#include "protocol.h"

enum {
    BLOCK_BYTES = 4096,
    FILE_BYTES_MAX = 4 << 20,
    NAMES_MAX = 20000,
    /* A create may need a new slab each for an inode, an entry and a hash block. */
    BLOCKS_FOR_A_CREATE = 3,
};

#define PROBE "crashline probe"

struct name {
    char *path;
    bool is_directory;
    ino_t inode, parent;
};

static struct name names[NAMES_MAX];
static size_t name_count;
static FILE *out;

static long must(long result, const char *action, const char *path)
{
    if (result < 0)
        give_up("After recovery, %s '%s' fails: %s.", action, path, strerror((int)-result));
    return result;
}

static void add_name(const char *dir, const char *name, ino_t parent)
{
    if (name_count == NAMES_MAX || asprintf(&names[name_count].path, "%s/%s", dir, name) < 0)
        give_up("After recovery, the tree has no end.");
    names[name_count++].parent = parent;
}

static void list(struct simurgh *v, const struct name *dir)
{
    struct simurgh_stream *stream = NULL;
    struct simurgh_name name;
    int file = (int)must(simurgh_open(v, AT_FDCWD, dir->path, O_RDONLY | O_DIRECTORY, 0), "opening",
                         dir->path);
    must(simurgh_opendir(v, file, &stream), "listing", dir->path);
    while (must(simurgh_readdir(stream, &name), "listing", dir->path))
        if (strcmp(name.text, ".") != 0 && strcmp(name.text, "..") != 0)
            add_name(dir->path, name.text, dir->inode);
    simurgh_closedir(stream);
    struct stat above;
    must(simurgh_stat(v, file, "..", &above, 0), "leaving", dir->path);
    if (dir != names && above.st_ino != dir->parent)
        give_up("After recovery, '%s/..' is not the directory that lists it.", dir->path);
    simurgh_close(v, file);
}

static void print_piece(long offset, const char *data, long length)
{
    fprintf(out, "data %ld %ld\n", offset, length);
    fwrite(data, 1, length, out);
}

/* Leaves out blocks of zeros. */
static void print_data(struct simurgh *v, const char *path, long size)
{
    static const char zeros[BLOCK_BYTES];
    char block[BLOCK_BYTES];
    int file = (int)must(simurgh_open(v, AT_FDCWD, path, O_RDONLY, 0), "opening", path);
    for (long offset = 0; offset < size; offset += BLOCK_BYTES) {
        long length = must(simurgh_pread(v, file, block, sizeof block, offset), "reading", path);
        if (length != (size - offset < BLOCK_BYTES ? size - offset : BLOCK_BYTES))
            give_up("After recovery, '%s' is not as long as its size says.", path);
        if (memcmp(block, zeros, length) != 0)
            print_piece(offset, block, length);
    }
    simurgh_close(v, file);
}

static void print_name(struct simurgh *v, struct name *name)
{
    struct stat s;
    must(simurgh_stat(v, AT_FDCWD, name->path, &s, AT_SYMLINK_NOFOLLOW), "stat of", name->path);
    name->is_directory = S_ISDIR(s.st_mode);
    name->inode = s.st_ino;
    long size = name->is_directory ? 0 : s.st_size;
    if (size < 0 || size > FILE_BYTES_MAX)
        give_up("After recovery, '%s' has %ld bytes, which no workload writes.", name->path, size);
    fprintf(out, "name %u %u %u %lu %lu %ld %ld %zu\n%s", s.st_mode, s.st_uid, s.st_gid, s.st_nlink,
            s.st_ino, s.st_mtim.tv_sec, size, strlen(name->path), name->path);
    if (S_ISLNK(s.st_mode)) {
        char target[PATH_MAX];
        long length = simurgh_readlink(v, AT_FDCWD, name->path, target, sizeof target);
        print_piece(0, target, must(length, "reading", name->path));
    } else if (name->is_directory) {
        list(v, name);
    } else {
        print_data(v, name->path, size);
    }
}

static uint64_t free_blocks(struct simurgh *v)
{
    struct statvfs status;
    must(simurgh_statvfs(v, &status), "statvfs of", ".");
    return status.f_bfree;
}

static void complain(void *when, int is_damage, const char *text)
{
    give_up("%s, fsck finds %s: %s.", (const char *)when, is_damage ? "damage" : "a leftover",
            text);
}

/* fsck works out the free space from the pool alone, and the library from its DRAM. */
static void check(const char *pool, uint64_t believed, const char *when)
{
    struct simurgh_census census;
    struct simurgh_cause cause;
    if (simurgh_fsck(pool, complain, (void *)when, &census, &cause) != 0)
        give_up("%s, fsck refuses the volume: %s.", when, cause.text);
    if (census.free_blocks != believed)
        give_up("%s, the allocator has %lu free blocks and fsck %lu.", when, believed,
                census.free_blocks);
}

static void unmount_and_check(struct user *user, const char *when)
{
    uint64_t believed = free_blocks(user->volume);
    user_unmount(user);
    check(user->pool, believed, when);
}

/* fsck refuses a volume that is in use. Asking for the free space cleans up after the dead. */
static void check_a_copy(struct user *user, size_t bytes, const char *when)
{
    uint64_t believed = free_blocks(user->volume);
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s.copy", user->pool);
    char *from = map_pool(user->pool, bytes); /* a DAX device cannot be read in any other way */
    int to = open(copy, O_WRONLY | O_CREAT, 0600);
    if (to < 0 || write(to, from, bytes) != (ssize_t)bytes)
        give_up("The pool cannot be copied: %s.", strerror(errno));
    munmap(from, bytes);
    close(to);
    check(copy, believed, when);
}

static void recover_again(struct user *user, size_t bytes)
{
    const char *image = map_pool(user->pool, bytes);
    char *before = malloc(bytes);
    if (!before)
        give_up("There is no memory for a copy of the pool.");
    crashline_request(CL_REQUEST_READ_MODE, "blind");
    memcpy(before, image, bytes);
    crashline_request(CL_REQUEST_READ_MODE, "counted");
    user_mount(user, user->pool);
    crashline_request(CL_REQUEST_READ_MODE, "blind");
    if (memcmp(before, image, bytes) != 0)
        for (size_t at = 0; at < bytes; at++)
            if (before[at] != image[at])
                give_up("A second recovery changes the byte at %#zx.", at);
    crashline_request(CL_REQUEST_READ_MODE, "");
    free(before);
}

static void create_in_every_directory(struct simurgh *v)
{
    for (size_t i = 0, count = name_count; i < count; i++) {
        if (!names[i].is_directory || free_blocks(v) < BLOCKS_FOR_A_CREATE)
            continue;
        add_name(names[i].path, PROBE, 0);
        const char *path = names[name_count - 1].path;
        int file = simurgh_open(v, AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, 0666);
        simurgh_close(v, (int)must(file, "creating", path));
    }
}

static void print_tree(struct simurgh *v, char **text, size_t *length)
{
    out = open_memstream(text, length);
    if (!out)
        give_up("There is no memory for the tree.");
    names[0].path = ".";
    name_count = 1;
    for (size_t i = 0; i < name_count; i++)
        print_name(v, &names[i]);
}

static void use_and_empty(struct simurgh *v)
{
    create_in_every_directory(v);
    for (size_t i = name_count; --i > 0;) {
        int flags = names[i].is_directory ? AT_REMOVEDIR : 0;
        must(simurgh_unlink(v, AT_FDCWD, names[i].path, flags), "removing", names[i].path);
    }
}

/* Slabs go back to the allocator only in recovery (C19). */
static uint64_t used_when_mounted_anew(struct user *user, size_t bytes)
{
    unmount_and_check(user, "With everything deleted");
    user_mount(user, user->pool);
    return bytes / BLOCK_BYTES - free_blocks(user->volume);
}

int inspect(const char *pool, size_t bytes)
{
    char *text = NULL;
    size_t length = 0;
    struct user user;
    CRASHLINE_OP_BEGIN("recovery");
    user_mount(&user, pool);
    CRASHLINE_OP_END();
    print_tree(user.volume, &text, &length);
    unmount_and_check(&user, "After recovery");

    recover_again(&user, bytes);
    use_and_empty(user.volume);
    fprintf(out, "used %lu\n", used_when_mounted_anew(&user, bytes));
    fclose(out);
    return fwrite(text, 1, length, stdout) != length;
}

char *inspect_in_use(struct user *user, size_t bytes, bool only_looks, size_t *length)
{
    static char *text;
    print_tree(user->volume, &text, length);
    if (!only_looks) {
        check_a_copy(user, bytes, "When the others have finished");
        use_and_empty(user->volume);
    }
    fprintf(out, "used %lu\n", only_looks ? 0 : used_when_mounted_anew(user, bytes));
    fclose(out);
    return text;
}
