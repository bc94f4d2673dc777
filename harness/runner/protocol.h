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
};

struct cl_reply {
    uint32_t kind;
    int32_t status;
    uint32_t page_faults; /* of a run that was forked */
};

/* A Valgrind client request: the fork server is about to fork. */
#define CL_REQUEST_BEFORE_FORK 0x434c0100UL
/* Another, for an oracle that asks whether some code changes the image. It copies the image
 * "blind", runs that code with its stores "counted" as reads of the bytes that they replace,
 * compares blind, and goes on with "". The answer then rests on tracked bytes alone. */
#define CL_REQUEST_READ_MODE 0x434c0101UL

#endif
