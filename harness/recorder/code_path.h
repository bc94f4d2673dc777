// SPDX-License-Identifier: GPL-2.0-or-later
/* The code path of a tracked run: the set of blocks that its processes executed, as a hash. */
#ifndef CRASHLINE_CODE_PATH_H
#define CRASHLINE_CODE_PATH_H

#include "context.h"

/* Generated code sets this byte when it enters the block at `address`. */
UChar *code_path_mark(Addr address);

void code_path_program_starts(void);
/* In the child of a fork, and after an exec that failed. */
void code_path_begin(void);
/* Before an exec, and at the end of the process. */
void code_path_end(void);

#endif
