// SPDX-License-Identifier: GPL-2.0-or-later
/* Notes where a run's processes have had memory. Only a pointer that leads there can work under
 * Valgrind and fail natively. */
#ifndef CRASHLINE_USED_ADDRESSES_H
#define CRASHLINE_USED_ADDRESSES_H

#include "context.h"

void used_addresses_after_unmap(Addr start, SizeT bytes);
/* Also before an exec. */
void used_addresses_process_ends(void);

#endif
