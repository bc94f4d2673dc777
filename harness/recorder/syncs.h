// SPDX-License-Identifier: GPL-2.0-or-later
/* The system calls that make stores durable (P8). */
#ifndef CRASHLINE_SYNCS_H
#define CRASHLINE_SYNCS_H

#include "context.h"
#include "mappings.h"

/* Notes what the descriptor of a new mapping of a pool means for msync and for flushes. */
void syncs_describe_mapping(struct mapping *m, Int fd);
void syncs_log_durable_write(ULong offset, ULong bytes);
void syncs_before_syscall(UInt number, const UWord *args);
void syncs_after_syscall(UInt number, const UWord *args);

#endif
