// SPDX-License-Identifier: GPL-2.0-or-later
/* Call stacks, numbered across processes. */
#ifndef CRASHLINE_STACKS_H
#define CRASHLINE_STACKS_H

#include "context.h"

UInt stack_at(Addr ip);
UInt stack_here(void);

#endif
