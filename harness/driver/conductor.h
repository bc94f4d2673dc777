/* A deterministic scheduler of real processes. The conductor forks performers, which mount the
 * volume and wait before each step of the library until they are told to go on. Only one of them
 * runs at a time. harness/crashline/fs/process/conductor.py lists the commands and the log's lines.
 */
#ifndef CRASHLINE_CONDUCTOR_H
#define CRASHLINE_CONDUCTOR_H

#include <stdio.h>

#include "driver.h"

enum { SEATS = 4, TASK_BYTES = 1024 };

/* What is marked as an operation for the recorder. */
enum marks { MARK_NOTHING, MARK_CALLS, MARK_STEPS };

/* In memory that the conductor and the performer share. */
struct seat {
    int number;
    const struct call *calls; /* the performer makes these, and then each task that it is given */
    long call_count;
    char task[TASK_BYTES];
    bool logs_steps;
    long budget;   /* the steps that it may still take; negative for any number */
    long progress; /* the steps that it has taken, other than waiting */
    bool idle;
};

struct stage {
    const char *pool;
    size_t bytes;
    FILE *log;
    enum marks marks;
};

extern struct stage stage;

/* conductor.c */

__attribute__((format(printf, 1, 2))) void tell(const char *format, ...);
/* Ends a segment of the trace, if calls are marked. */
void mark(void);

/* performer.c */

/* A byte on `baton` lets it run, and it sends one back when it waits again. */
__attribute__((noreturn)) void perform_part(struct seat *seat, int baton);
void reach_step(const char *action, uint64_t subject);

/* performer_model.c */

/* An operation of tla/abstract/Operations.tla, or `reap`. */
void perform_modelled(struct simurgh *v, const char *task);

#endif
