/* The kernel's locks on bytes of the pool's file, through which processes find each other. A lock
 * belongs to one file and one boot, is the same in every namespace, and lasts as long as the
 * descriptor that took it or any mapping made from that descriptor. */
#ifndef SIMURGH_POOL_LOCKS_H
#define SIMURGH_POOL_LOCKS_H

#include "refusal.h"

#define MOUNT_BYTE 0L           /* held while mounting, making or checking a volume */
#define PROCESS_BYTES 1L        /* plus a process's slot: held as long as it lives */
#define MAPPED_BYTES (1L << 20) /* plus an inode's number: held by each mapping of it */
#define OWNER_BYTES (1L << 31)  /* plus an owner of advisory locks: held while it lives */
#define USER_BYTES (1L << 32)   /* plus the id of the shared DRAM: held by all who use it */

int pool_lock(int fd, int command, short type, off_t byte);

/* Opens the pool and takes the lock on its MOUNT_BYTE, which pool_leave releases. Sets the id of
 * its shared DRAM, or -1 if nobody uses it. */
int pool_enter(const char *path, int flags, int *shared_id, struct simurgh_cause *cause);
void pool_leave(int fd);

#endif
