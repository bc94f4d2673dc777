/* Locking an inode for a change, and setting its times. */
#ifndef SIMURGH_ATTRIBUTES_H
#define SIMURGH_ATTRIBUTES_H

#include "volume.h"

/* Sets ctime, and mtime if the content changed, and flushes them. A helper does it `again` even if
 * they are set, since the dead actor may have left them unflushed. */
void inode_stamp(struct simurgh *v, struct inode *inode, bool content, bool again);
/* Locks the inode against all others, or returns an error: -ESTALE if it is gone. */
int edit_begin_work(struct simurgh *v, struct handle handle, uint64_t bytes, struct actor **self);

static inline int edit_begin(struct simurgh *v, struct handle handle, struct actor **self)
{
    return edit_begin_work(v, handle, 0, self);
}

void edit_end(struct simurgh *v, struct actor *self);

#endif
