/* Whether a path leads into the volume or to the host. A call on a path takes this form:
 *
 *     struct route to;
 *     route_start(&to, dir, path, FOLLOWS);
 *     do
 *         result = to.in_volume ? VOLUME_CALL(simurgh_call, to.dir, to.path) : HOST(call)(...);
 *     while (route_again(&to, result < 0));
 */
#ifndef SIMURGH_PRELOAD_ROUTES_H
#define SIMURGH_PRELOAD_ROUTES_H

#include "session.h"

/* What a call does about a symbolic link at the end of its path. */
enum ending {
    FOLLOWS,
    CREATES,  /* follows it, and may make its target */
    EXAMINES, /* follows it only before a slash */
    CHANGES,  /* works on the name itself */
};

struct route {
    bool in_volume;
    /* The call's arguments for that side. In the volume, `dir` is a descriptor of libsimurghfs. */
    int dir;
    const char *path;
    int flags; /* AT_EMPTY_PATH if the path turned out to name the descriptor `dir` */

    bool is_final; /* a failure of the call will not change the route */
    int errno_before;
    int given_dir;
    const char *given_path;
    enum ending ending;
    char resolved[PATH_MAX];
};

void route_other_path(struct route *to);
bool route_after_failure(struct route *to);

/* The usual case, a plain path into a mounted volume, is decided here without a call. A bad address
 * goes to the host, which gives EFAULT. */
static inline __attribute__((always_inline)) void route_start(struct route *to, int dir,
                                                              const char *path, enum ending ending)
{
    to->is_final = is_bad_address(path);
    to->errno_before = errno;
    to->dir = to->given_dir = dir;
    to->given_path = path;
    to->flags = 0;
    to->ending = ending;
    size_t same = 0;
    if (LOAD(volume) && !to->is_final)
        while (same < prefix_length && path[same] == prefix[same])
            same++;
    to->in_volume = same && same == prefix_length && path[same] == '/';
    to->path = to->in_volume ? path + same : path;
    if (!to->in_volume && !to->is_final)
        route_other_path(to);
}

/* Whether to repeat the call, because its errno shows that the path crosses to the other side.
 * After a success, restores errno. */
static inline bool route_again(struct route *to, bool failed)
{
    if (failed)
        return route_after_failure(to);
    errno = to->errno_before;
    return false;
}

/* For calls that cannot be tried and repeated. Mounts the volume if the answer is yes. */
bool is_in_volume(int dir, const char *path, enum ending ending);
/* The prefix with its symbolic links resolved. */
const char *real_prefix(void);

/* Takes a descriptor that the host has opened, or -1. If the path has led through
 * /proc to a stand-in, returns true, and errno makes route_again find the volume's file. */
bool route_reached_stand_in(int fd);

static inline enum ending ending_of(int at_flags)
{
    return at_flags & AT_SYMLINK_NOFOLLOW ? EXAMINES : FOLLOWS;
}

#endif
