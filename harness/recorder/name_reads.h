// SPDX-License-Identifier: GPL-2.0-or-later
/* Which names of a crash image an oracle may have depended on. See engine/base/lookups.h. */
#ifndef CRASHLINE_NAME_READS_H
#define CRASHLINE_NAME_READS_H

#include "context.h"

/* Takes each string that the kernel reads, since any may be a path. */
void name_reads_note_string(Addr address);
void name_reads_note_opened(Int fd);
void name_reads_before_syscall(UInt number, const UWord *args);

#endif
