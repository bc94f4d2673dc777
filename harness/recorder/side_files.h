// SPDX-License-Identifier: GPL-2.0-or-later
/* Reports the side files that the workload changes: those that are not pools. */
#ifndef CRASHLINE_SIDE_FILES_H
#define CRASHLINE_SIDE_FILES_H

#include "context.h"

/* Returns False if the descriptor has no path. `path` has room for CL_PATH_BYTES. */
Bool path_of_fd(Int fd, HChar *path);
void side_files_before_syscall(UInt number, const UWord *args);
void side_files_after_syscall(UInt number, const UWord *args, SysRes result);

#endif
