/* A deterministic scheduler of real processes. It forks children, which mount the volume and wait
 * before each step of the library until they may go on. Only one of them runs at a time.
 * harness/crashline/fs/process/step_scheduler.py lists the commands. */
#ifndef CRASHLINE_SCHEDULER_H
#define CRASHLINE_SCHEDULER_H

#include <stdio.h>

#include "driver.h"

enum { PROCESSES = 4, TASK_BYTES = 1024 };

/* What is marked as an operation for the recorder. */
enum marks { MARK_NOTHING, MARK_CALLS, MARK_STEPS };

/* What a child is to do and how far it has got, in memory that it shares with the scheduler. */
struct control {
    int number;
    const struct call *calls; /* the child makes these, and then each task that it is given */
    long call_count;
    char task[TASK_BYTES];
    bool logs_steps;
    long budget;   /* the steps that it may still take; negative for any number */
    long progress; /* the steps that it has taken, other than waiting */
    bool idle;
};

struct config {
    const char *pool;
    size_t bytes;
    FILE *log;
    enum marks marks;
};

extern struct config config;

/* scheduler.c */

__attribute__((format(printf, 1, 2))) void log_entry(const char *format, ...);
/* Ends a segment of the trace, if calls are marked. */
void mark(void);

/* scheduler_child.c */

/* A byte on `channel` lets the child run, and it sends one back when it waits again. */
__attribute__((noreturn)) void run_child(struct control *control, int channel);
void reach_step(const char *action, uint64_t subject);

/* spec_operations.c */

/* An operation of tla/abstract/Operations.tla, or `reap`. */
void perform_spec_operation(struct simurgh *v, const char *task);

#endif
