/* Modes, owners and times. */
#include <sys/sysmacros.h>

#include "actors.h"
#include "attributes.h"
#include "directory.h"
#include "io.h"
#include "locks.h"
#include "paths.h"
#include "permissions.h"

#define NS_PER_SECOND 1000000000L
#define DEVICE_MAJOR 4095 /* the kernel gives it to no driver */

/* Most calls find that the clock has not moved, and store nothing to a directory that others use.
 */
void inode_stamp(struct simurgh *v, struct inode *inode, bool content, bool again)
{
    int64_t now = now_ns(v);
    if (!again && LOAD(inode->ctime_ns) == now && (!content || LOAD(inode->mtime_ns) == now))
        return;
    if (content)
        STORE(inode->mtime_ns, now);
    STORE(inode->ctime_ns, now);
    pm_flush(&v->pool, inode, LINE_BYTES);
}

int edit_begin_work(struct simurgh *v, struct handle handle, uint64_t bytes, struct actor **self)
{
    struct actor *actor = actor_begin_work(v, bytes);
    if (!actor)
        return -EDEADLK;
    lock_take(v, actor, guard_key(v, handle.inode));
    if (!is_current(v, handle)) {
        edit_end(v, actor);
        return -ESTALE;
    }
    lock_drain_readers(v, handle.inode);
    STORE(actor->editing, handle.inode);
    *self = actor;
    return 0;
}

void edit_end(struct simurgh *v, struct actor *self)
{
    STORE(self->editing, 0);
    lock_release_all(v, self);
    STEP(Inode_Done, 0);
    actor_end(self);
}

static struct timespec to_timespec(int64_t ns)
{
    int64_t rest = ns % NS_PER_SECOND;
    return (struct timespec){ns / NS_PER_SECOND - (rest < 0), rest + (rest < 0) * NS_PER_SECOND};
}

static int64_t from_timespec(struct timespec time, int64_t now)
{
    const int64_t limit = INT64_MAX / NS_PER_SECOND - 1;
    if (time.tv_nsec == UTIME_NOW)
        return now;
    return MAX(MIN(time.tv_sec, limit), -limit) * NS_PER_SECOND + time.tv_nsec;
}

static void describe(const struct simurgh *v, uint64_t object, struct stat *status)
{
    const struct inode *inode = inode_at(v, object);
    uint64_t owner = LOAD(inode->owner);
    uint32_t mode = LOAD(inode->mode);
    *status = (struct stat){
        .st_dev = makedev(DEVICE_MAJOR, (v->shared->file ^ v->shared->device << 12) & 0xfffff),
        .st_ino = object,
        .st_mode = mode,
        .st_nlink = LOAD(inode->links),
        .st_uid = (uid_t)owner,
        .st_gid = owner >> 32,
        .st_size = (off_t)(S_ISDIR(mode) ? sizeof(struct directory) : LOAD(inode->size)),
        .st_blksize = BLOCK_BYTES,
        .st_blocks = (blkcnt_t)(LOAD(inode->blocks) * (BLOCK_BYTES / 512)),
        .st_atim = to_timespec(LOAD(inode->atime_ns)),
        .st_mtim = to_timespec(LOAD(inode->mtime_ns)),
        .st_ctim = to_timespec(LOAD(inode->ctime_ns)),
    };
}

/* The inode went away between the lookup and its use. A name may lead to another by now; a
 * directory that was reached without one will not come back. */
static bool should_resolve_again(int error, const struct found *found)
{
    return error == -ESTALE && found->lock;
}

int simurgh_stat(struct simurgh *v, int dir, const char *path, struct stat *status, int flags)
{
    ENTRY(v);
    for (;;) {
        struct found found;
        int error = path_resolve(v, dir, path, flags, &found);
        if (error)
            return error;
        const uint64_t *lock = lock_at(v, guard_key(v, found.handle.inode));
        uint64_t version;
        do {
            version = lock_read_free(v, lock);
            describe(v, found.handle.inode, status);
        } while (!lock_unchanged(lock, version));
        if (is_current(v, found.handle))
            return 0;
        if (!found.lock)
            return -ENOENT;
    }
}

int simurgh_access(struct simurgh *v, int dir, const char *path, int mode, int flags)
{
    ENTRY(v);
    struct stat status;
    int error = mode & ~(R_OK | W_OK | X_OK) ? -EINVAL : simurgh_stat(v, dir, path, &status, flags);
    if (error)
        return error;
    return has_access(v, inode_at(v, status.st_ino), mode) ? 0 : -EACCES;
}

typedef int editor(struct simurgh *v, struct actor *self, struct inode *inode,
                   const void *argument);

static int edit(struct simurgh *v, int dir, const char *path, int flags, editor *apply,
                const void *argument)
{
    struct found found;
    struct actor *self = NULL;
    int error;
    do {
        error = path_resolve(v, dir, path, flags, &found);
        if (error)
            return error;
        error = edit_begin(v, found.handle, &self);
    } while (should_resolve_again(error, &found));
    if (error)
        return error == -ESTALE ? -ENOENT : error;
    struct inode *inode = inode_at(v, found.handle.inode);
    STEP(Inode_Edit, found.handle.inode);
    error = apply(v, self, inode, argument);
    if (!error) {
        STORE(inode->ctime_ns, now_ns(v));
        pm_persist(&v->pool, inode, sizeof *inode);
    }
    edit_end(v, self);
    return error;
}

#define UNUSED __attribute__((unused))

static int set_mode(struct simurgh *v, struct actor *self UNUSED, struct inode *inode,
                    const void *argument)
{
    mode_t mode = *(const mode_t *)argument & 07777;
    if (S_ISLNK(inode->mode))
        return -EOPNOTSUPP;
    if (!is_owner(v, inode))
        return -EPERM;
    if (v->identity.user != 0 && !in_group(&v->identity, inode->owner >> 32))
        mode &= ~S_ISGID;
    STORE(inode->mode, (inode->mode & S_IFMT) | mode);
    return 0;
}

int simurgh_chmod(struct simurgh *v, int dir, const char *path, mode_t mode, int flags)
{
    ENTRY(v);
    return edit(v, dir, path, flags, set_mode, &mode);
}

static int set_owner(struct simurgh *v, struct actor *self UNUSED, struct inode *inode,
                     const void *argument)
{
    const uint32_t *ids = argument;
    uid_t old_user = (uid_t)inode->owner;
    gid_t old_group = inode->owner >> 32;
    uid_t user = ids[0] == UINT32_MAX ? old_user : ids[0];
    gid_t group = ids[1] == UINT32_MAX ? old_group : ids[1];
    uint32_t mode = S_ISDIR(inode->mode) ? inode->mode : mode_without_privilege(v, inode);
    if (!is_owner(v, inode) && ((ids[0] & ids[1]) != UINT32_MAX || mode != inode->mode))
        return -EPERM;
    if (v->identity.user != 0 &&
        (user != old_user || (group != old_group && !in_group(&v->identity, group))))
        return -EPERM;
    /* One line, so by P2 the new owner never has the old set-id bits. */
    STORE(inode->mode, mode);
    STORE(inode->owner, (uint64_t)group << 32 | user);
    return 0;
}

int simurgh_chown(struct simurgh *v, int dir, const char *path, uid_t user, gid_t group, int flags)
{
    ENTRY(v);
    return edit(v, dir, path, flags, set_owner, (uint32_t[]){user, group});
}

static int set_times(struct simurgh *v, struct actor *self UNUSED, struct inode *inode,
                     const void *argument)
{
    const struct timespec *times = argument;
    for (int i = 0; i < 2; i++)
        if (times[i].tv_nsec != UTIME_NOW && times[i].tv_nsec != UTIME_OMIT &&
            (times[i].tv_nsec < 0 || times[i].tv_nsec >= NS_PER_SECOND))
            return -EINVAL;
    bool touches = times[0].tv_nsec == UTIME_NOW && times[1].tv_nsec == UTIME_NOW;
    if (!is_owner(v, inode) && !(touches && has_access(v, inode, W_OK)))
        return touches ? -EACCES : -EPERM;
    int64_t now = now_ns(v);
    if (times[0].tv_nsec != UTIME_OMIT)
        STORE(inode->atime_ns, from_timespec(times[0], now));
    if (times[1].tv_nsec != UTIME_OMIT)
        STORE(inode->mtime_ns, from_timespec(times[1], now));
    return 0;
}

int simurgh_utimens(struct simurgh *v, int dir, const char *path, const struct timespec times[2],
                    int flags)
{
    ENTRY(v);
    static const struct timespec touch[2] = {{0, UTIME_NOW}, {0, UTIME_NOW}};
    if (times && times[0].tv_nsec == UTIME_OMIT && times[1].tv_nsec == UTIME_OMIT)
        return 0;
    return edit(v, dir, path, flags, set_times, times ? times : touch);
}

static int set_size(struct simurgh *v, struct actor *self, struct inode *inode,
                    const void *argument)
{
    uint64_t size = *(const off_t *)argument;
    if (S_ISDIR(inode->mode))
        return -EISDIR;
    if (!has_access(v, inode, W_OK))
        return -EACCES;
    return file_resize(v, self, offset_of(v, inode), size);
}

int simurgh_truncate(struct simurgh *v, int dir, const char *path, off_t size)
{
    ENTRY(v);
    return size < 0 ? -EINVAL : edit(v, dir, path, 0, set_size, &size);
}
