/* Prints what a file system shows after recovery, and then sees that it still takes a new file.
 *
 * What file systems may differ in is printed as the reference model has it: owners, times, and the
 * link counts and sizes of directories.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "crashline.h"
#include "posix.h"

enum { FILE_BYTES_MAX = 4 << 20, NAMES_MAX = 20000, BLOCK_BYTES = 4096 };

static char *paths[NAMES_MAX];
static size_t path_count;
static FILE *listing;

static long must(long result, const char *action, const char *path)
{
    if (result < 0)
        give_up("After recovery, %s '%s' fails: %s.", action, path, strerror(errno));
    return result;
}

static void add_path(const char *dir, const char *name)
{
    if (path_count == NAMES_MAX || asprintf(&paths[path_count], "%s/%s", dir, name) < 0)
        give_up("After recovery, the tree has no end.");
    path_count++;
}

static void list(const char *path, const char *hidden)
{
    DIR *dir = opendir(path);
    if (!dir)
        give_up("After recovery, listing '%s' fails: %s.", path, strerror(errno));
    for (const struct dirent *entry; (entry = readdir(dir));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            strcmp(entry->d_name, hidden) != 0)
            add_path(path, entry->d_name);
    closedir(dir);
}

static void print_piece(long offset, const char *data, long length)
{
    fprintf(listing, "data %ld %ld\n", offset, length);
    fwrite(data, 1, length, listing);
}

static void print_data(const char *path, long size)
{
    static const char zeros[BLOCK_BYTES];
    char block[BLOCK_BYTES];
    int file = (int)must(open(path, O_RDONLY), "opening", path);
    for (long offset = 0, length; offset < size; offset += length) {
        length = must(read(file, block, sizeof block), "reading", path);
        if (length == 0 || offset + length > size)
            give_up("After recovery, '%s' is not as long as its size says.", path);
        if (memcmp(block, zeros, length) != 0)
            print_piece(offset, block, length);
    }
    close(file);
}

static void print_name(size_t index, size_t prefix_length, const char *hidden)
{
    const char *path = paths[index], *name = path + prefix_length;
    struct stat s = {.st_mode = S_IFDIR | 0755};
    if (index > 0)
        must(status_of(path, &s), "stat of", path);
    long size = S_ISDIR(s.st_mode) ? 0 : s.st_size;
    if (size < 0 || size > FILE_BYTES_MAX)
        give_up("After recovery, '%s' has %ld bytes, which no workload writes.", path, size);
    bool is_linked = !S_ISDIR(s.st_mode) && s.st_nlink > 1;
    fprintf(listing, "name %u 0 0 %lu %ld %ld %ld %zu\n.%s", s.st_mode, is_linked ? s.st_nlink : 1,
            is_linked ? (long)(s.st_ino & LONG_MAX) : -1 - (long)index, STAMP_SECONDS, size,
            strlen(name) + 1, name);
    if (S_ISLNK(s.st_mode)) {
        char target[PATH_MAX];
        print_piece(0, target, must(readlink(path, target, sizeof target), "reading", path));
    } else if (S_ISDIR(s.st_mode)) {
        list(path, hidden);
    } else {
        print_data(path, size);
    }
}

int print_tree(const char *prefix, const char *hidden, FILE *output)
{
    while (path_count > 1)
        free(paths[--path_count]);
    listing = output;
    struct stat status;
    CRASHLINE_OP_BEGIN("recovery");
    status_of(prefix, &status);
    CRASHLINE_OP_END();
    paths[0] = (char *)prefix;
    path_count = 1;
    for (size_t i = 0; i < path_count; i++)
        print_name(i, strlen(prefix), i == 0 ? hidden : "");
    add_path(prefix, "probe.crashline");
    const char *probe = paths[path_count - 1];
    close((int)must(open(probe, O_WRONLY | O_CREAT | O_EXCL, 0666), "creating", probe));
    fputs("used 0\n", listing);
    return fflush(listing) != 0;
}
