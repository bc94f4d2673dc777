/* Advisory locks. POSIX locks belong to the process, and flock's and F_OFD_*'s to a description. */
#ifndef SIMURGH_PRELOAD_LOCK_CALLS_H
#define SIMURGH_PRELOAD_LOCK_CALLS_H

#include "interpose.h"

/* Makes sure that the file's description has a lock owner. Returns 0 or a negative errno. */
int description_hold_owner(int file);
/* The locking commands of fcntl. */
int lock_range(int fd, int command, struct flock *range);
/* Releases the process's POSIX locks on the file. */
void process_locks_release(int file);

#endif
