/* Resolving a path: a series of lookups, each atomic by itself. */
#include "paths.h"
#include "descriptors.h"
#include "directory.h"
#include "permissions.h"

#define MAX_LINKS_FOLLOWED 40
#define SEARCHABLE_BY_ALL (S_IXUSR | S_IXGRP | S_IXOTH)

static struct handle root_of(const struct simurgh *v)
{
    return (struct handle){v->pool.root, *word_at(v, v->pool.root) & HEAD_GENERATION};
}

static int descriptor_inode(struct simurgh *v, int dir, struct found *found)
{
    *found = (struct found){.handle = root_of(v), .mode = S_IFDIR};
    if (dir == AT_FDCWD)
        return 0;
    struct file *file = file_get(v, dir);
    if (!file)
        return -EBADF;
    found->handle = file->handle;
    found->mode = file->mode;
    file_put(v, file);
    return 0;
}

int symlink_read(struct simurgh *v, struct handle link, char target[PATH_MAX])
{
    const struct inode *inode = inode_at(v, link.inode);
    uint64_t size = LOAD(inode->size);
    size = MIN(size, MAX_TARGET_BYTES);
    memcpy(target, address_at(v, LOAD(inode->map) & MAP_BLOCK), size);
    target[size] = '\0';
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return is_current(v, link) ? (int)size : -ESTALE;
}

/* Puts the link's target in front of `*rest`, which may lie in the place's own buffer. */
static int splice_link(struct simurgh *v, struct place *place, struct handle link,
                       const char **rest)
{
    char buffer[PATH_MAX];
    int length = symlink_read(v, link, buffer);
    if (length < 0)
        return length;
    if (++place->links_followed > MAX_LINKS_FOLLOWED)
        return -ELOOP;
    const char *target = buffer;
    if (*target == '/' && v->options.prefix) {
        size_t skipped = strlen(v->options.prefix);
        if (strncmp(target, v->options.prefix, skipped) != 0 ||
            (target[skipped] != '/' && target[skipped] != '\0'))
            return -EXDEV;
        target = target[skipped] ? target + skipped : "/";
    }
    size_t front = strlen(target), back = strlen(*rest);
    /* The walk goes on without the end, since a loop or another error may come before it. */
    place->cut |= front + back >= sizeof place->spliced;
    back = MIN(back, sizeof place->spliced - 1 - front);
    memmove(place->spliced + front, *rest, back);
    place->spliced[front + back] = '\0';
    for (size_t i = 0; i < front; i++)
        place->spliced[i] = target[i];
    *rest = place->spliced;
    if (*target == '/')
        place->dir = root_of(v);
    return 0;
}

int path_look(struct simurgh *v, const struct place *place, struct found *found)
{
    if (place->last == LAST_NAME)
        return dir_lookup(v, place->dir, &place->name, found);
    *found = (struct found){.handle = place->dir, .mode = S_IFDIR};
    if (place->last == LAST_DOTDOT && v->options.prefix && place->dir.inode == v->pool.root)
        return -EXDEV;
    return place->last == LAST_DOTDOT ? dir_parent(v, place->dir, &found->handle) : 0;
}

/* From place->dir, up to the last component. */
static int walk(struct simurgh *v, struct place *place, const char *path)
{
    for (;;) {
        while (*path == '/')
            path++;
        if (!*path) {
            place->last = LAST_ROOT;
            place->slash = false;
            return place->cut ? -ENAMETOOLONG : 0;
        }
        const struct inode *dir = inode_at(v, place->dir.inode);
        if ((LOAD(dir->mode) & SEARCHABLE_BY_ALL) != SEARCHABLE_BY_ALL && !has_access(v, dir, X_OK))
            return is_current(v, place->dir) ? -EACCES : -ENOENT;
        const char *end = strchrnul(path, '/');
        size_t length = end - path;
        bool dots = path[0] == '.' && (length == 1 || (length == 2 && path[1] == '.'));
        place->last = !dots ? LAST_NAME : length == 1 ? LAST_DOT : LAST_DOTDOT;
        place->name = name_of(path, length);
        place->slash = *end == '/';
        const char *next = end;
        while (*next == '/')
            next++;
        if (!*next)
            return place->cut ? -ENAMETOOLONG : 0;

        struct found found;
        int error = path_look(v, place, &found);
        if (error)
            return error;
        if (S_ISDIR(found.mode))
            place->dir = found.handle;
        else
            error = S_ISLNK(found.mode) ? splice_link(v, place, found.handle, &end) : -ENOTDIR;
        if (error && error != -ESTALE)
            return error;
        if (!error)
            path = end;
    }
}

int path_walk(struct simurgh *v, int dir, const char *path, struct place *place)
{
    if (!*path)
        return -ENOENT;
    if (strnlen(path, PATH_MAX) == PATH_MAX)
        return -ENAMETOOLONG;
    struct found start;
    int error = descriptor_inode(v, *path == '/' ? AT_FDCWD : dir, &start);
    if (error)
        return error;
    place->dir = start.handle;
    place->links_followed = 0;
    place->cut = false;
    return S_ISDIR(start.mode) ? walk(v, place, path) : -ENOTDIR;
}

/* If the link is gone the place stays, and the caller looks again. */
int path_follow(struct simurgh *v, struct place *place, const struct found *link)
{
    const char *rest = place->slash ? "/" : "";
    int error = splice_link(v, place, link->handle, &rest);
    return error == -ESTALE ? 0 : error ? error : walk(v, place, rest);
}

int path_finish(struct simurgh *v, struct place *place, bool follow, struct found *found)
{
    for (;;) {
        int error = path_look(v, place, found);
        if (error)
            return error;
        if (!S_ISLNK(found->mode) || !(follow || place->slash))
            return place->slash && !S_ISDIR(found->mode) ? -ENOTDIR : 0;
        error = path_follow(v, place, found);
        if (error)
            return error;
    }
}

int path_resolve(struct simurgh *v, int dir, const char *path, int flags, struct found *found)
{
    if (!*path && flags & AT_EMPTY_PATH)
        return descriptor_inode(v, dir, found);
    struct place place;
    int error = path_walk(v, dir, path, &place);
    return error ? error : path_finish(v, &place, !(flags & AT_SYMLINK_NOFOLLOW), found);
}
