/* Resolving paths. */
#ifndef SIMURGH_PATHS_H
#define SIMURGH_PATHS_H

#include "directory.h"

enum last { LAST_NAME, LAST_DOT, LAST_DOTDOT, LAST_ROOT };

/* A path's last component, and the directory that it is to be looked up in. */
struct place {
    struct handle dir;
    struct name name;
    enum last last;
    bool slash; /* it had a trailing one */
    bool cut;   /* links made the path longer than `spliced` */
    int links_followed;
    char spliced[2 * PATH_MAX];
};

int path_walk(struct simurgh *v, int dir, const char *path, struct place *place);
int path_look(struct simurgh *v, const struct place *place, struct found *found);
/* Moves the place to where the symbolic link at it points. */
int path_follow(struct simurgh *v, struct place *place, const struct found *link);
int path_finish(struct simurgh *v, struct place *place, bool follow, struct found *found);
/* Takes AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH. */
int path_resolve(struct simurgh *v, int dir, const char *path, int flags, struct found *found);
/* The target's length, or -ESTALE if the link is gone. */
int symlink_read(struct simurgh *v, struct handle link, char target[PATH_MAX]);

#endif
