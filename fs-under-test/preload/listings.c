/* Directory streams, and scandir and glob, which the C library would run on its own streams. */
#include "numbers.h"

#include <dirent.h>
#include <glob.h>
#include <stddef.h>

#include "routes.h"

/* The volume's DIR. Like glibc's it starts with the descriptor, by which the two are told apart. */
struct listing {
    int fd;
    long position;
    struct simurgh_stream *stream;
    struct dirent entry;
};

static struct listing *listing_of(DIR *dir)
{
    return !is_null(dir) && is_volume_fd(*(int *)dir) ? (struct listing *)dir : NULL;
}

EXPORT DIR *fdopendir(int fd)
{
    if (!is_volume_fd(fd))
        return HOST(fdopendir)(fd);
    struct listing *listing = calloc(1, sizeof *listing);
    if (!listing || libc_result(simurgh_opendir(volume, file_of(fd), &listing->stream)) != 0) {
        free(listing);
        return NULL;
    }
    listing->fd = fd;
    return (DIR *)listing;
}

static DIR *open_listing(int at, const char *path)
{
    int fd = openat(at, path, O_RDONLY | O_NONBLOCK | O_DIRECTORY | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (fd >= 0 && !dir)
        close(fd);
    return dir;
}

EXPORT DIR *opendir(const char *path)
{
    struct route to;
    DIR *dir;
    route_start(&to, AT_FDCWD, path, FOLLOWS);
    do
        dir = to.in_volume ? open_listing(AT_FDCWD, path) : HOST(opendir)(to.path);
    while (route_again(&to, !dir));
    return dir;
}

EXPORT struct dirent *readdir(DIR *dir)
{
    struct listing *listing = listing_of(dir);
    if (!listing)
        return HOST(readdir)(dir);
    struct simurgh_name name;
    if (libc_result(simurgh_readdir(listing->stream, &name)) <= 0)
        return NULL;
    listing->entry.d_ino = name.inode;
    listing->entry.d_off = ++listing->position;
    size_t size = strlen(name.text) + 1;
    listing->entry.d_reclen = (offsetof(struct dirent, d_name) + size + 7) / 8 * 8;
    listing->entry.d_type = name.type;
    memcpy(listing->entry.d_name, name.text, size);
    return &listing->entry;
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
EXPORT int readdir_r(DIR *dir, struct dirent *entry, struct dirent **result)
{
    if (!listing_of(dir))
        return HOST(readdir_r)(dir, entry, result);
    int before = errno;
    errno = 0;
    const struct dirent *next = readdir(dir);
    *result = next ? memcpy(entry, next, offsetof(struct dirent, d_name) + strlen(next->d_name) + 1)
                   : NULL;
    int error = errno;
    errno = before;
    return error;
}

EXPORT void seekdir(DIR *dir, long position)
{
    struct listing *listing = listing_of(dir);
    if (!listing) {
        HOST(seekdir)(dir, position);
        return;
    }
    simurgh_rewinddir(listing->stream);
    for (listing->position = 0; listing->position < position && readdir(dir);)
        continue;
}

EXPORT void rewinddir(DIR *dir)
{
    listing_of(dir) ? seekdir(dir, 0) : HOST(rewinddir)(dir);
}

EXPORT long telldir(DIR *dir)
{
    struct listing *listing = listing_of(dir);
    return listing ? listing->position : HOST(telldir)(dir);
}

EXPORT int dirfd(DIR *dir)
{
    struct listing *listing = listing_of(dir);
    return listing ? listing->fd : HOST(dirfd)(dir);
}

EXPORT int closedir(DIR *dir)
{
    struct listing *listing = listing_of(dir);
    if (!listing) {
        number_closed_on_host(is_null(dir) ? -1 : HOST(dirfd)(dir));
        return HOST(closedir)(dir);
    }
    int fd = listing->fd;
    simurgh_closedir(listing->stream);
    free(listing);
    return close(fd);
}

typedef int chooser(const struct dirent *);
typedef int comparer(const struct dirent **, const struct dirent **);

/* Adds copies of the wanted entries to the list. Returns 0 or an errno. */
static int collect(DIR *dir, chooser *wanted, struct dirent ***list, int *count)
{
    for (size_t room = 0;;) {
        errno = 0;
        const struct dirent *entry = readdir(dir);
        if (!entry)
            return errno;
        if (wanted && !wanted(entry))
            continue;
        if ((size_t)*count == room) {
            room = 2 * room + 16;
            struct dirent **larger =
                (struct dirent **)reallocarray((void *)*list, room, sizeof(struct dirent *));
            if (!larger)
                return ENOMEM;
            *list = larger;
        }
        struct dirent *copy = malloc(entry->d_reclen);
        if (!copy)
            return ENOMEM;
        (*list)[(*count)++] = memcpy(copy, entry, entry->d_reclen);
    }
}

static int compare_entries(const void *a, const void *b, void *compare)
{
    return (*(comparer **)compare)((const struct dirent **)a, (const struct dirent **)b);
}

EXPORT int scandirat(int at, const char *path, struct dirent ***result, chooser *wanted,
                     comparer *compare)
{
    int before = errno, count = 0;
    struct dirent **list = NULL;
    DIR *dir = open_listing(at, path);
    if (!dir)
        return -1;
    int error = collect(dir, wanted, &list, &count);
    closedir(dir);
    errno = error ? error : before;
    if (error) {
        while (count)
            free(list[--count]);
        free((void *)list);
        return -1;
    }
    if (compare && count)
        qsort_r((void *)list, count, sizeof(struct dirent *), compare_entries, (void *)&compare);
    *result = list;
    return count;
}

EXPORT int scandir(const char *path, struct dirent ***result, chooser *wanted, comparer *compare)
{
    return scandirat(AT_FDCWD, path, result, wanted, compare);
}

static void *glob_opendir(const char *path)
{
    return opendir(path);
}

static struct dirent *glob_readdir(void *dir)
{
    return readdir(dir);
}

static void glob_closedir(void *dir)
{
    closedir(dir);
}

EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
    if (flags & GLOB_ALTDIRFUNC || is_null(found))
        return HOST(glob)(pattern, flags, on_error, found);
    found->gl_opendir = glob_opendir;
    found->gl_readdir = glob_readdir;
    found->gl_closedir = glob_closedir;
    found->gl_stat = stat;
    found->gl_lstat = lstat;
    int result = HOST(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
    found->gl_flags &= ~GLOB_ALTDIRFUNC;
    return result;
}

ALSO_NAMED(readdir64, readdir);
ALSO_NAMED(readdir64_r, readdir_r);
ALSO_NAMED(scandir64, scandir);
ALSO_NAMED(scandirat64, scandirat);
ALSO_NAMED(glob64, glob);
