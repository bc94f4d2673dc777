/* Saying why a pool was refused. */
#ifndef SIMURGH_REFUSAL_H
#define SIMURGH_REFUSAL_H

#include "simurghfs.h"

/* Writes the cause, as printf would, and returns -code. */
__attribute__((format(printf, 3, 4))) int refuse(struct simurgh_cause *cause, int code,
                                                 const char *format, ...);
/* The same for a failed system call: "cannot ACTION: " and errno's text. */
int refuse_errno(struct simurgh_cause *cause, const char *action);

#endif
