// SPDX-License-Identifier: GPL-2.0-or-later
/* Under CL_MODE_FILES: the files and folders that are followed, by their inodes, with their sizes
 * and modes. The rest of the tool takes each regular file among them for a pool. */
#ifndef CRASHLINE_FILES_H
#define CRASHLINE_FILES_H

#include "context.h"

/* These two return the number of a file of any type, or -1. */
Int file_of_status(const struct vki_stat *status);
Int file_of_fd(Int fd);

/* Starts to follow a file. `target` is that of a symbolic link. Needs the log's lock. */
Int files_add(const struct vki_stat *status, enum cl_file_type type, const HChar *target);
/* Call for each new inode, whose number may be that of a file that is gone. */
void files_forget_inode(const struct vki_stat *status);

/* Logs the size and the mode of the file behind `fd`, where they have changed. */
void files_refresh(Int fd);
void files_before_syscall(UInt number, const UWord *args);
void files_after_syscall(UInt number, const UWord *args, SysRes result);

#endif
