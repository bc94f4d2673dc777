// SPDX-License-Identifier: GPL-2.0-or-later
/* The states of processes, and the signals that stop them. */
#ifndef CRASHLINE_PROCESSES_H
#define CRASHLINE_PROCESSES_H

#include "context.h"

/* The letter that a stat file in /proc gives, or 0 if there is none. `format` has one %d. */
HChar process_state(const HChar *format, Int id);

/* Of all the threads of a process together. ENDED includes a zombie. */
enum activity { ENDED, ASLEEP, STOPPED, AWAKE };
enum activity process_activity(Int pid);
/* 0 if the process is gone. */
Int process_parent(Int pid);

void processes_before_syscall(UInt number, const UWord *args);
void processes_after_syscall(const UWord *args, SysRes result);

#endif
