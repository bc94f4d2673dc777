/* The calls that make, remove and open names. */
#include <stdio.h>

#include "attributes.h"
#include "data.h"
#include "descriptors.h"
#include "directory.h"
#include "locks.h"
#include "mappings.h"
#include "paths.h"
#include "permissions.h"
#include "protocol.h"
#include "survey.h"

#define KEPT_FLAGS (O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_DIRECTORY | O_PATH)

static int add_name(struct simurgh *v, int dir, const char *path, struct request request)
{
    struct place to;
    int error = path_walk(v, dir, path, &to);
    if (error)
        return error;
    request.to = &to;
    return to.last == LAST_NAME ? change_directory(v, &request) : -EEXIST;
}

int simurgh_mkdir(struct simurgh *v, int dir, const char *path, mode_t mode)
{
    ENTRY(v);
    struct request request = {.change = CREATE, .mode = S_IFDIR | (mode & (S_ISVTX | 0777))};
    return add_name(v, dir, path, request);
}

int simurgh_symlink(struct simurgh *v, const char *target, int dir, const char *path)
{
    ENTRY(v);
    if (!*target)
        return -ENOENT;
    if (strlen(target) > MAX_TARGET_BYTES)
        return -ENAMETOOLONG;
    struct request request = {.change = CREATE, .mode = S_IFLNK | 0777, .target = target};
    return add_name(v, dir, path, request);
}

int simurgh_link(struct simurgh *v, int dir, const char *path, int new_dir, const char *new_path,
                 int flags)
{
    ENTRY(v);
    if (flags & ~AT_SYMLINK_FOLLOW)
        return -EINVAL;
    struct place from;
    struct found source;
    int error = path_walk(v, dir, path, &from);
    if (!error)
        error = path_finish(v, &from, flags & AT_SYMLINK_FOLLOW, &source);
    if (error)
        return error;
    struct request request = {.change = LINK, .from = from.last == LAST_NAME ? &from : NULL};
    return add_name(v, new_dir, new_path, request);
}

int simurgh_unlink(struct simurgh *v, int dir, const char *path, int flags)
{
    ENTRY(v);
    static const int rmdir_errors[] = {
        [LAST_DOT] = -EINVAL, [LAST_DOTDOT] = -ENOTEMPTY, [LAST_ROOT] = -EBUSY};
    if (flags & ~AT_REMOVEDIR)
        return -EINVAL;
    struct place from;
    int error = path_walk(v, dir, path, &from);
    if (error)
        return error;
    if (from.last != LAST_NAME)
        return flags ? rmdir_errors[from.last] : -EISDIR;
    return change_directory(v, &(struct request){.change = flags ? RMDIR : UNLINK, .from = &from});
}

int simurgh_rename(struct simurgh *v, int dir, const char *path, int new_dir, const char *new_path,
                   unsigned flags)
{
    ENTRY(v);
    if (flags & ~RENAME_NOREPLACE)
        return -EINVAL;
    struct place from, to;
    int error = path_walk(v, dir, path, &from);
    if (!error)
        error = path_walk(v, new_dir, new_path, &to);
    if (error)
        return error;
    if (from.last != LAST_NAME)
        return -EBUSY;
    if (to.last != LAST_NAME)
        return flags ? -EEXIST : -EBUSY;
    struct request request = {.change = RENAME, .from = &from, .to = &to, .no_replace = flags};
    return change_directory(v, &request);
}

ssize_t simurgh_readlink(struct simurgh *v, int dir, const char *path, char *buffer, size_t size)
{
    ENTRY(v);
    char target[PATH_MAX];
    int length = size ? -ESTALE : -EINVAL;
    while (length == -ESTALE) {
        struct found found;
        int error = path_resolve(v, dir, path, AT_SYMLINK_NOFOLLOW, &found);
        if (error)
            return error;
        length = S_ISLNK(found.mode) ? symlink_read(v, found.handle, target) : -EINVAL;
    }
    if (length < 0)
        return length;
    size = MIN(size, (size_t)length);
    memcpy(buffer, target, size);
    return (ssize_t)size;
}

static int check_may_open(const struct simurgh *v, const struct found *found, int flags)
{
    int access = (flags & O_ACCMODE) == O_RDONLY   ? R_OK
                 : (flags & O_ACCMODE) == O_WRONLY ? W_OK
                                                   : R_OK | W_OK;
    if (flags & O_TRUNC)
        access |= W_OK;
    if (flags & O_CREAT && flags & O_EXCL)
        return -EEXIST;
    if (S_ISDIR(found->mode) && (flags & O_CREAT || access & W_OK))
        return -EISDIR;
    if (flags & O_DIRECTORY && !S_ISDIR(found->mode))
        return -ENOTDIR;
    if (flags & O_PATH)
        return 0;
    if (S_ISLNK(found->mode))
        return -ELOOP;
    return has_access(v, inode_at(v, found->handle.inode), access) ? 0 : -EACCES;
}

/* Whoever removes the name holds its row while it looks for pins. So either it sees ours, or we
 * see that the row has changed and return -ESTALE. */
static int open_existing(struct simurgh *v, struct file *file, const struct found *found, int flags)
{
    file_pin(v, file, found->handle);
    if (!found->lock)
        lock_read_free(v, lock_at(v, guard_key(v, found->handle.inode)));
    int error = check_may_open(v, found, flags);
    if (found->lock && !lock_unchanged(found->lock, found->version))
        error = -ESTALE;
    else if (!found->lock && !is_current(v, found->handle))
        error = -ENOENT;
    struct actor *self = NULL;
    if (!error && flags & O_TRUNC)
        error = edit_begin(v, found->handle, &self);
    if (self) {
        error = mapping_permits_cut(v, found->handle.inode, 0);
        if (!error)
            data_truncate(v, self, address_at(v, found->handle.inode), 0);
        edit_end(v, self);
    }
    if (error)
        file_unpin(v, file);
    file->mode = found->mode;
    return error;
}

/* One round of O_CREAT. Returns -ESTALE to ask for another. */
static int open_or_create(struct simurgh *v, struct file *file, struct place *place, int flags,
                          mode_t mode)
{
    if (place->last == LAST_NAME && place->slash)
        return -EISDIR;
    struct found found;
    int error = flags & O_EXCL && place->last == LAST_NAME ? -ENOENT : path_look(v, place, &found);
    if (error == -ENOENT && place->last == LAST_NAME) {
        file->mode = S_IFREG | (mode & 07777);
        struct request request = {
            .change = CREATE, .to = place, .mode = file->mode, .opener = file};
        error = change_directory(v, &request);
        return error == -EEXIST && !(flags & O_EXCL) ? -ESTALE : error;
    }
    if (error)
        return error;
    if (!S_ISLNK(found.mode) || flags & O_NOFOLLOW)
        return open_existing(v, file, &found, flags);
    error = path_follow(v, place, &found);
    return error ? error : -ESTALE;
}

int simurgh_open(struct simurgh *v, int dir, const char *path, int flags, mode_t mode)
{
    ENTRY(v);
    if (flags & O_PATH)
        flags &= O_PATH | O_DIRECTORY | O_NOFOLLOW;
    if ((flags & O_TMPFILE) == O_TMPFILE)
        return -EOPNOTSUPP;
    if (flags & O_CREAT && flags & O_DIRECTORY)
        return -EINVAL;
    struct place place;
    int error = path_walk(v, dir, path, &place);
    if (error)
        return error;
    struct file *file = file_reserve(v);
    if (!file)
        return v->process < 0 ? -EIO : -EMFILE;
    do {
        struct found found;
        if (flags & O_CREAT) {
            error = open_or_create(v, file, &place, flags, mode);
            continue;
        }
        error = path_finish(v, &place, !(flags & O_NOFOLLOW), &found);
        if (!error)
            error = open_existing(v, file, &found, flags);
    } while (error == -ESTALE);
    if (error) {
        file_put(v, file);
        return error;
    }
    file->flags = flags & KEPT_FLAGS;
    return file_install(v, file);
}

int simurgh_get_handle(struct simurgh *v, int descriptor, struct simurgh_handle *handle)
{
    ENTRY(v);
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    *handle = (struct simurgh_handle){file->handle.inode, file->handle.generation};
    file_put(v, file);
    return 0;
}

int simurgh_open_handle(struct simurgh *v, struct simurgh_handle handle, int flags)
{
    ENTRY(v);
    enum kind kind = handle.inode / BLOCK_BYTES < v->pool.blocks ? kind_of(v, handle.inode) : KINDS;
    if ((kind != INODES && kind != DIRECTORIES) || handle.inode % object_bytes(kind))
        return -ESTALE;
    struct file *file = file_reserve(v);
    if (!file)
        return v->process < 0 ? -EIO : -EMFILE;
    struct found found = {.handle = {handle.inode, handle.generation}};
    found.mode = LOAD(inode_at(v, handle.inode)->mode);
    bool has_data = S_ISREG(found.mode) || (S_ISDIR(found.mode) && !(flags & O_ACCMODE));
    if (open_existing(v, file, &found, O_PATH) != 0) {
        file_put(v, file);
        return -ESTALE;
    }
    file->flags = has_data ? flags & KEPT_FLAGS : O_PATH;
    return file_install(v, file);
}
