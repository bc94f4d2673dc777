// SPDX-License-Identifier: GPL-2.0-or-later
/* Under CL_MODE_FILES: the calls that give, move and remove names (D3, D4). */
#ifndef CRASHLINE_NAMES_H
#define CRASHLINE_NAMES_H

#include "context.h"

void names_before_syscall(UInt number, const UWord *args);
void names_after_syscall(UInt number, const UWord *args, SysRes result);
/* Whether the last part of the program's `path` is a name in a folder that is followed. */
Bool names_is_followed(Int folder_fd, Addr path);

#endif
