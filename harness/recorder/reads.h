// SPDX-License-Identifier: GPL-2.0-or-later
/* Which watched bytes of the crash image a checker reads before it has overwritten them. */
#ifndef CRASHLINE_READS_H
#define CRASHLINE_READS_H

#include "context.h"
#include "mappings.h"

void reads_set_mode(const HChar *name);
void reads_load(Addr address, UWord bytes);
void reads_store(Addr address, UWord bytes);
void reads_forget_private_writes(struct mapping *m);
/* The engine compares the count with that of the kernel. */
void reads_count_open(UInt pool);
void reads_before_syscall(UInt number, const UWord *args);
void reads_after_syscall(UInt number, const UWord *args, SysRes result);

#endif
