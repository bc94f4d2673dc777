// SPDX-License-Identifier: GPL-2.0-or-later
/* Lists the pages of the image that a run changes through its mappings, so that the engine need
 * not compare all the others. The kernel tells the engine of changes through a descriptor. */
#ifndef CRASHLINE_WRITTEN_PAGES_H
#define CRASHLINE_WRITTEN_PAGES_H

#include "context.h"

/* For memory that may be written, by the program or by the kernel. */
void written_pages_note(Addr start, UWord bytes);
void written_pages_before_syscall(UInt number);

#endif
