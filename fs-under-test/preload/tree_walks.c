/* nftw and ftw. The C library's own would ask the kernel, and change the working directory
 * without the layer's knowledge. */
#include "routes.h"

#include <dirent.h>
#include <fts.h>
#include <ftw.h>
#include <search.h>

#include "working_directory.h"

struct walk {
    __nftw_func_t visit;
    __ftw_func_t visit_simply;
    int flags;
    int start; /* the directory to which paths are relative */
    dev_t device;
    void *seen; /* directories, if links are followed */
    struct FTW place;
    char path[PATH_MAX];
};

struct identity {
    dev_t device;
    ino_t inode;
};

static int compare_identities(const void *a, const void *b)
{
    const struct identity *one = a, *other = b;
    if (one->device != other->device)
        return one->device < other->device ? -1 : 1;
    return (one->inode > other->inode) - (one->inode < other->inode);
}

/* 1 the first time, then 0; -1 on failure. */
static int note_seen(struct walk *walk, const struct stat *status)
{
    struct identity *key = malloc(sizeof *key);
    if (!key)
        return -1;
    *key = (struct identity){status->st_dev, status->st_ino};
    struct identity **node = (struct identity **)tsearch(key, &walk->seen, compare_identities);
    if (node && *node == key)
        return 1;
    free(key);
    return node ? 0 : -1;
}

static int change_to(const struct walk *walk, int length)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s", length, walk->path);
    int dir = openat(walk->start, length ? path : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int result = dir < 0 ? -1 : fchdir(dir);
    if (dir >= 0)
        close(dir);
    return result;
}

/* With FTW_CHDIR the caller is in the entry's parent, or in a directory that it has finished. */
static int report(struct walk *walk, const struct stat *status, int kind)
{
    int length = kind == FTW_DP ? (int)strlen(walk->path) : walk->place.base;
    if (walk->flags & FTW_CHDIR && change_to(walk, length) != 0)
        return -1;
    if (walk->visit_simply)
        return walk->visit_simply(walk->path, status, kind == FTW_SLN ? FTW_NS : kind);
    struct FTW place = walk->place;
    return walk->visit(walk->path, status, kind, &place);
}

static bool is_action(const struct walk *walk, int result, int action)
{
    return walk->flags & FTW_ACTIONRETVAL && result == action;
}

static int is_no_dot(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int walk_entry(struct walk *walk);

static int walk_children(struct walk *walk, struct dirent *const *entries, int count)
{
    struct FTW above = walk->place;
    size_t end = strlen(walk->path), base = end + (walk->path[end - 1] != '/');
    int result = 0;
    for (int i = 0; !result && i < count; i++) {
        walk->path[base - 1] = '/';
        walk->place = (struct FTW){(int)base, above.level + 1};
        size_t size = strlen(entries[i]->d_name) + 1;
        if (base + size <= sizeof walk->path)
            memcpy(walk->path + base, entries[i]->d_name, size);
        result = base + size <= sizeof walk->path ? walk_entry(walk) : libc_result(-ENAMETOOLONG);
    }
    walk->path[end] = '\0';
    walk->place = above;
    return is_action(walk, result, FTW_SKIP_SIBLINGS) ? 0 : result;
}

static int walk_directory(struct walk *walk, const struct stat *status)
{
    int is_new = walk->flags & FTW_PHYS ? 1 : note_seen(walk, status);
    if (is_new <= 0)
        return is_new;
    if (faccessat(walk->start, walk->path, R_OK, AT_EACCESS) != 0)
        return errno == EACCES ? report(walk, status, FTW_DNR) : -1;
    int result = walk->flags & FTW_DEPTH ? 0 : report(walk, status, FTW_D);
    if (result)
        return result;
    struct dirent **entries = NULL;
    int count = scandirat(walk->start, walk->path, &entries, is_no_dot, NULL);
    if (count < 0 && errno != ENOENT)
        return -1;
    result = walk_children(walk, entries, count);
    while (count > 0)
        free(entries[--count]);
    free((void *)entries);
    return !result && walk->flags & FTW_DEPTH ? report(walk, status, FTW_DP) : result;
}

static int walk_entry(struct walk *walk)
{
    struct stat status = {0};
    bool physical = walk->flags & FTW_PHYS, is_top = walk->place.level == 0;
    int kind = FTW_F;
    if (fstatat(walk->start, walk->path, &status, physical ? AT_SYMLINK_NOFOLLOW : 0) != 0) {
        if (errno != EACCES && errno != ENOENT)
            return -1;
        bool dangles = !physical &&
                       fstatat(walk->start, walk->path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                       S_ISLNK(status.st_mode);
        if (is_top && !dangles)
            return -1;
        kind = dangles ? FTW_SLN : FTW_NS;
    } else if (S_ISLNK(status.st_mode)) {
        kind = FTW_SL;
    }
    if (is_top)
        walk->device = status.st_dev;
    if (kind != FTW_NS && walk->flags & FTW_MOUNT && status.st_dev != walk->device)
        return 0;
    int result = kind == FTW_F && S_ISDIR(status.st_mode) ? walk_directory(walk, &status)
                                                          : report(walk, &status, kind);
    return is_action(walk, result, FTW_SKIP_SUBTREE) ? 0 : result;
}

static int walk_tree(const char *path, struct walk *walk)
{
    size_t length = strlen(path);
    if (length >= sizeof walk->path)
        return libc_result(-ENAMETOOLONG);
    while (length > 1 && path[length - 1] == '/')
        length--;
    memcpy(walk->path, path, length);
    const char *slash = strrchr(walk->path, '/');
    walk->place.base = slash ? (int)(slash + 1 - walk->path) : 0;
    walk->start = walk->flags & FTW_CHDIR ? open(".", O_PATH | O_CLOEXEC) : AT_FDCWD;
    if (walk->start == -1)
        return -1;
    int result = walk_entry(walk), error = errno;
    if (walk->start != AT_FDCWD) {
        result = fchdir(walk->start) ? -1 : result;
        close(walk->start);
    }
    tdestroy(walk->seen, free);
    errno = error;
    return is_action(walk, result, FTW_SKIP_SIBLINGS) ? 0 : result;
}

static bool may_involve_volume(const char *path)
{
    return working_directory() >= 0 || is_in_volume(AT_FDCWD, path, FOLLOWS);
}

EXPORT int nftw(const char *path, __nftw_func_t visit, int descriptors, int flags)
{
    if (!may_involve_volume(path) && !volume)
        return HOST(nftw)(path, visit, descriptors, flags);
    if (flags & ~(FTW_PHYS | FTW_MOUNT | FTW_CHDIR | FTW_DEPTH | FTW_ACTIONRETVAL))
        return libc_result(-EINVAL);
    return walk_tree(path, &(struct walk){.visit = visit, .flags = flags});
}

EXPORT int ftw(const char *path, __ftw_func_t visit, int descriptors)
{
    return may_involve_volume(path) || volume
               ? walk_tree(path, &(struct walk){.visit_simply = visit})
               : HOST(ftw)(path, visit, descriptors);
}

/* Not supported. GNU's programs have their own fts, which works. */
EXPORT FTS *fts_open(char *const *paths, int options,
                     int (*compare)(const FTSENT **, const FTSENT **))
{
    for (char *const *path = paths; *path; path++) {
        if (may_involve_volume(*path)) {
            errno = ENOTSUP;
            return NULL;
        }
    }
    return HOST(fts_open)(paths, options, compare);
}

ALSO_NAMED(nftw64, nftw);
ALSO_NAMED(ftw64, ftw);
ALSO_NAMED(fts64_open, fts_open);
