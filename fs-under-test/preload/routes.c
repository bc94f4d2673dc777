/* Most paths are decided by how they start. But symbolic links and `..` can cross the prefix in
 * either direction. libsimurghfs then gives EXDEV, and the host, which has nothing at the prefix,
 * ENOENT. Only after such an error is the path resolved one name at a time. That is done in advance
 * where the call might succeed on the host although the path leads into the volume.
 */
#include "routes.h"

#include <linux/openat2.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "numbers.h"
#include "stand_ins.h"
#include "working_directory.h"

#define MAX_LINKS_FOLLOWED 40

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* The path within the volume, or NULL. */
static const char *below(const char *path, const char *top, size_t length)
{
    if (strncmp(path, top, length) != 0)
        return NULL;
    return path[length] == '/' ? path + length : path[length] ? NULL : "/";
}

static char real[PATH_MAX];

static void find_real_prefix(void)
{
    char parent[PATH_MAX];
    const char *name = strrchr(prefix, '/');
    snprintf(parent, sizeof parent, "%.*s", (int)(name - prefix), prefix);
    if (*parent && HOST(realpath)(parent, real) && real[1] &&
        strlen(real) + strlen(name) < sizeof real)
        memcpy(real + strlen(real), name, strlen(name) + 1);
    else
        memcpy(real, prefix, prefix_length + 1);
}

const char *real_prefix(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_real_prefix);
    return real;
}

static const char *below_real_prefix(const char *path)
{
    return below(path, real_prefix(), strlen(real_prefix()));
}

static bool host_has_prefix(void)
{
    static enum { UNKNOWN, NO, YES } known;
    struct stat status;
    if (LOAD(known) == UNKNOWN)
        STORE(known, HOST(fstatat)(AT_FDCWD, prefix, &status, AT_SYMLINK_NOFOLLOW) == 0 ? YES : NO);
    return LOAD(known) == YES;
}

struct walk {
    char *path; /* resolved so far, absolute and without a final slash: "" is the root */
    const char *rest;
    bool crossed; /* it has been in the volume */
    int file;     /* libsimurghfs's descriptor, if the path ends at one through /proc */
    int links_followed;
    char pending[2 * PATH_MAX];
};

static int append(struct walk *walk, const char *text, size_t length)
{
    size_t used = strlen(walk->path);
    if (used + length >= PATH_MAX)
        return -ENAMETOOLONG;
    memcpy(walk->path + used, text, length);
    walk->path[used + length] = '\0';
    return 0;
}

static void drop_name(struct walk *walk)
{
    char *slash = strrchr(walk->path, '/');
    if (slash)
        *slash = '\0';
}

static int start_at(struct walk *walk, int dir)
{
    if (dir == AT_FDCWD ? working_directory() >= 0 : is_volume_fd(dir)) {
        walk->crossed = true;
        return directory_path(dir == AT_FDCWD ? working_directory() : file_of(dir), walk->path);
    }
    char link[FD_LINK_BYTES];
    fd_link(dir, link);
    ssize_t length = dir == AT_FDCWD ? HOST(syscall)(SYS_getcwd, walk->path, PATH_MAX) - 1
                                     : HOST(readlink)(link, walk->path, PATH_MAX - 1);
    if (length <= 0 || *walk->path != '/')
        return -ENOENT;
    walk->path[length == 1 ? 0 : length] = '\0';
    return 0;
}

/* Whether another process's link in /proc leads to the same stand-in as this process's, as after
 * fork. */
static bool is_inherited(const char *path, int fd, bool is_cwd)
{
    struct stat theirs, ours;
    bool named = is_cwd || descriptions[file_of(fd)].sharing == SHARED;
    return named && HOST(stat)(path, &theirs) == 0 &&
           HOST(fstatat)(fd, "", &ours, AT_EMPTY_PATH) == 0 && theirs.st_dev == ours.st_dev &&
           theirs.st_ino == ours.st_ino;
}

/* libsimurghfs's descriptor, if the path is a link in /proc to one that this process has. Else -1.
 */
static int file_behind(const char *path)
{
    if (!starts_with(path, "/proc/"))
        return -1;
    char *rest;
    bool is_own = strtol(path + strlen("/proc/"), &rest, 10) == getpid();
    if (starts_with(rest, "/task/"))
        rest = strchrnul(rest + strlen("/task/"), '/');
    if (strcmp(rest, "/cwd") == 0)
        return is_own || is_inherited(path, AT_FDCWD, true) ? working_directory() : -1;
    if (!starts_with(rest, "/fd/"))
        return -1;
    int fd = (int)strtol(rest + strlen("/fd/"), NULL, 10);
    int file = is_volume_fd(fd) ? file_of(fd) : -1;
    return file >= 0 && (is_own || is_inherited(path, fd, false)) ? file : -1;
}

#define STOP 1 /* a result of a step: the rest of the path is left to the call itself */

static int follow(struct walk *walk, const char *inside)
{
    char target[PATH_MAX];
    int file = inside ? -1 : file_behind(walk->path);
    if (file >= 0) {
        walk->crossed = true;
        walk->file = *walk->rest ? -1 : file;
        return *walk->rest ? directory_path(file, walk->path) : STOP;
    }
    ssize_t length = inside ? simurgh_readlink(volume, AT_FDCWD, inside, target, sizeof target - 1)
                            : HOST(readlink)(walk->path, target, sizeof target - 1);
    if (length <= 0)
        return STOP;
    target[length] = '\0';
    /* Another process's stand-in, which the host would show as a file of its own. */
    if (starts_with(walk->path, "/proc/") && is_stand_in_name(target)) {
        mount_once();
        walk->crossed = true;
        return -ENOENT;
    }
    /* The target of the kernel's link to a pipe or a removed file is no path. */
    if (starts_with(walk->path, "/proc/") &&
        ((*target != '/' && strchr(target, ':')) || strstr(target, " (deleted)")))
        return STOP;
    size_t left = strlen(walk->rest) + 1;
    if (++walk->links_followed > MAX_LINKS_FOLLOWED)
        return -ELOOP;
    if (length + left > sizeof walk->pending)
        return -ENAMETOOLONG;
    memmove(walk->pending + length, walk->rest, left);
    walk->rest = memcpy(walk->pending, target, length);
    drop_name(walk);
    if (*target == '/')
        *walk->path = '\0';
    return 0;
}

/* Takes the next name, which `rest` starts with. */
static int step(struct walk *walk, enum ending ending)
{
    const char *name = walk->rest;
    size_t length = strcspn(name, "/");
    walk->rest += length;
    bool is_last = !walk->rest[strspn(walk->rest, "/")];
    if (length <= 2 && strncmp(name, "..", length) == 0) {
        if (length == 2)
            drop_name(walk);
        if (is_last && ending == CHANGES)
            walk->rest = "/.";
        return is_last ? STOP : 0;
    }
    if (append(walk, "/", 1) || append(walk, name, length))
        return -ENAMETOOLONG;
    const char *inside = below_real_prefix(walk->path);
    if (inside) {
        walk->crossed = true;
        mount_once();
    }
    if (is_last && (ending == CHANGES || (ending == EXAMINES && !*walk->rest)))
        return STOP;
    struct stat status = {0};
    if (inside ? VOLUME_CALL(simurgh_stat, AT_FDCWD, inside, &status, AT_SYMLINK_NOFOLLOW)
               : HOST(fstatat)(AT_FDCWD, walk->path, &status, AT_SYMLINK_NOFOLLOW))
        /* The folders above the prefix need not exist. */
        return !inside && !is_last && below(real_prefix(), walk->path, strlen(walk->path)) ? 0
                                                                                           : STOP;
    if (S_ISLNK(status.st_mode))
        return follow(walk, inside);
    return S_ISDIR(status.st_mode) && !is_last ? 0 : STOP;
}

/* Leaves in `rest` what it could not resolve. */
static int resolve(struct walk *walk, char *result, int dir, const char *path, enum ending ending)
{
    *result = '\0';
    walk->path = result;
    walk->crossed = false;
    walk->file = -1;
    walk->links_followed = 0;
    walk->rest = path;
    int error = *path == '/' ? 0 : start_at(walk, dir);
    while (!error && walk->rest[strspn(walk->rest, "/")]) {
        walk->rest += strspn(walk->rest, "/");
        error = step(walk, ending);
    }
    return error < 0 ? error : *result ? 0 : append(walk, "/", 1);
}

/* Returns whether the route has changed. */
static bool route_by_names(struct route *to)
{
    struct walk walk;
    int before = errno;
    int error = resolve(&walk, to->resolved, to->given_dir, to->given_path, to->ending);
    if (!error)
        error = append(&walk, walk.rest, strlen(walk.rest));
    to->is_final = true;
    errno = error && walk.crossed ? -error : before;
    if (!walk.crossed)
        return false;
    if (error) {
        /* Keeps the call from the host. In the volume, an empty path gives ENOENT. */
        to->in_volume = true;
        to->dir = AT_FDCWD;
        to->path = "";
        return false;
    }
    const char *inside = walk.file >= 0 ? "" : below_real_prefix(to->resolved);
    to->in_volume = inside;
    to->dir = walk.file >= 0 ? walk.file : AT_FDCWD;
    to->path = inside ? inside : to->resolved;
    to->flags = walk.file >= 0 ? AT_EMPTY_PATH : 0;
    return true;
}

/* One system call can rule out that a path on the host meets a symbolic link. */
static bool may_meet_link(const struct route *to)
{
    if (is_under_valgrind())
        return true;
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    how.flags |= to->ending == EXAMINES || to->ending == CHANGES ? O_NOFOLLOW : 0;
    int before = errno;
    long fd = HOST(syscall)(SYS_openat2, to->given_dir, to->given_path, &how, sizeof how);
    bool may = fd < 0 && errno != ENOENT && errno != ENOTDIR && errno != EACCES;
    if (fd >= 0)
        HOST(close)((int)fd);
    errno = before;
    return may;
}

/* Whether a path that starts on the host could enter the volume and still succeed there. */
static bool may_enter_volume(struct route *to)
{
    const char *path = to->given_path;
    if (strstr(path, strrchr(prefix, '/') + 1))
        return true;
    if (volume && (starts_with(path, "/dev/fd/") || starts_with(path, "/dev/std")))
        return true;
    if (starts_with(path, "/proc/") && (strstr(path, "/fd/") || strstr(path, "/cwd")))
        return true;
    /* On the host, a link to /dev/stdin would lead to the stand-in. */
    bool may_be_input = to->ending == FOLLOWS && number_entry(STDIN_FILENO) != ON_HOST;
    if (!host_has_prefix() && to->ending != CREATES && !may_be_input)
        return false;
    to->is_final = true;
    return (host_has_prefix() && *path != '/') || may_meet_link(to);
}

void route_other_path(struct route *to)
{
    int dir = to->given_dir;
    const char *path = to->given_path;
    if (!volume && (!is_configured() || is_mounting())) {
        to->is_final = true;
        return;
    }
    if (*path != '/')
        inherit_once();
    const char *inside = *path == '/' ? below(path, prefix, prefix_length) : NULL;
    if (inside) {
        if (!LOAD(volume))
            mount_once();
        to->in_volume = true;
        to->path = inside;
    } else if (*path != '/' && (dir == AT_FDCWD ? working_directory() >= 0 : is_volume_fd(dir))) {
        to->in_volume = true;
        to->dir = dir == AT_FDCWD ? working_directory() : file_of(dir);
    } else {
        int before = errno;
        if (*path && may_enter_volume(to))
            route_by_names(to);
        errno = before;
    }
}

bool route_after_failure(struct route *to)
{
    /* The host says EACCES of a stand-in that a link leads to. */
    bool may_cross =
        to->in_volume ? errno == EXDEV : errno == ENOENT || (errno == EACCES && volume);
    if (to->is_final || !may_cross || !*to->given_path)
        return false;
    return (to->in_volume || may_meet_link(to)) && route_by_names(to);
}

bool route_reached_stand_in(int fd)
{
    if (fd < 0 || !volume || !is_reopened_stand_in(fd))
        return false;
    errno = ENOENT;
    return true;
}

bool is_in_volume(int dir, const char *path, enum ending ending)
{
    struct route to;
    struct stat status;
    int before = errno, flags = ending == FOLLOWS || ending == CREATES ? 0 : AT_SYMLINK_NOFOLLOW;
    route_start(&to, dir, path, ending);
    if (!to.is_final && (to.in_volume ? VOLUME_CALL(simurgh_stat, to.dir, to.path, &status, flags)
                                      : HOST(fstatat)(to.dir, to.path, &status, flags)))
        route_after_failure(&to);
    errno = before;
    return to.in_volume;
}

static int real_path_in_volume(const char *path, char resolved[PATH_MAX])
{
    struct walk walk;
    struct stat status;
    if (stat(path, &status) != 0 ||
        libc_result(resolve(&walk, resolved, AT_FDCWD, path, FOLLOWS)) != 0)
        return -1;
    /* Only a directory's path can be found from its descriptor. */
    return walk.file >= 0 && directory_path(walk.file, resolved) != 0 ? libc_result(-ENOENT) : 0;
}

EXPORT char *realpath(const char *path, char *result)
{
    char own[PATH_MAX];
    char *resolved = result ? result : own;
    struct route to;
    bool failed;
    route_start(&to, AT_FDCWD, path, FOLLOWS);
    do
        failed = to.in_volume ? real_path_in_volume(path, resolved) != 0
                              : !HOST(realpath)(to.path, resolved);
    while (route_again(&to, failed));
    return failed ? NULL : result ? result : strdup(own);
}

EXPORT char *__realpath_chk(const char *path, char *result, size_t room)
{
    if (room < PATH_MAX)
        __chk_fail();
    return realpath(path, result);
}

EXPORT char *canonicalize_file_name(const char *path)
{
    return realpath(path, NULL);
}
