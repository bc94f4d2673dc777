/* How the engine talks to the process that runs an oracle for it.
 *
 * The server sends one reply when it is ready, and then one for each request. There is no way to
 * cancel a run: the engine hangs up on the supervisor, which ends everything beneath it.
 */
#ifndef CRASHLINE_PROTOCOL_H
#define CRASHLINE_PROTOCOL_H

#include <stdint.h>

enum { CL_CONTROL_FD = 3, CL_LIFELINE_FD = 4 };

struct cl_request {
    int64_t operations_done; /* replaces the value of CRASHLINE_OPS_DONE, if that is set */
    int64_t clock_shift;     /* seconds to add to the result of time() */
};

enum cl_reply_kind {
    CL_READY = 1,
    CL_UNSUITABLE,       /* start-up left something that forked runs would share */
    CL_FINISHED,         /* `status` is a wait status */
    CL_FINISHED_IN_LOOP, /* likewise, from a function called without a fork */
    CL_RETRY,            /* the run does not count; ask again */
    CL_STAGE_BEGINS,     /* another reply will follow */
    CL_STARTED,          /* from a stage, and another will follow; `status` is the run's process */
};

/* The parts of a run; see stages.c. harness/crashline/replaying/stages.py has these too. */
enum cl_stage { CL_STAGE_ORACLE, CL_STAGE_SERVER_START, CL_STAGE_SERVER, CL_STAGE_THEN };

/* In place of a wait status. The second is of a server that exited with 0 before it was ready. */
enum { CL_HUNG = -1, CL_ENDED_TOO_SOON = 1 << 16 };

struct cl_reply {
    uint32_t kind;
    int32_t status;
    uint32_t page_faults;      /* of a run that was forked */
    uint32_t stage;            /* whose status it is */
    uint32_t cpu_milliseconds; /* of the processes that were forked for the run */
};

/* A Valgrind client request: the fork server is about to fork. Its text is empty, but for the
 * second of two programs that are tracked in each run. */
#define CL_REQUEST_BEFORE_FORK 0x434c0100UL
#define CL_SECOND_PROGRAM "second"
/* Another, for an oracle that asks whether some code changes the image. It copies the image
 * "blind", runs that code with its stores "counted" as reads of the bytes that they replace,
 * compares blind, and goes on with "". The answer then rests on tracked bytes alone. */
#define CL_REQUEST_READ_MODE 0x434c0101UL

#endif
