// SPDX-License-Identifier: GPL-2.0-or-later
/* Makes a fork and an exit cheap in a process that has never had a second thread. */
#ifndef CRASHLINE_THREAD_SLOTS_H
#define CRASHLINE_THREAD_SLOTS_H

#include "core.h"

void thread_slots_before_syscall(UInt number, const UWord *args);
void thread_slots_after_syscall(void);

#endif
