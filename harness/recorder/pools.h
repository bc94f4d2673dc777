// SPDX-License-Identifier: GPL-2.0-or-later
/* Which files are the pools, and their creation, removal and changes of size (P11).
 * Under CL_MODE_FILES a pool here is any regular file of files.h, which logs those changes. */
#ifndef CRASHLINE_POOLS_H
#define CRASHLINE_POOLS_H

#include "context.h"

/* These three return the pool's number, or -1. */
Int pool_of_file(ULong device, ULong inode);
Int pool_of_fd(Int fd);
Int pool_of_path(Int folder_fd, const HChar *path);

static inline Bool is_pool_fd(Int fd)
{
    return pool_of_fd(fd) >= 0;
}

/* Logs each pool that has been created, removed or resized since the last look. */
void pools_refresh(void);
void pools_after_syscall(UInt number, const UWord *args);

#endif
