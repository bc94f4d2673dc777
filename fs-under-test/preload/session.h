/* The layer's settings, its start, and mounting the volume on first use. */
#ifndef SIMURGH_PRELOAD_SESSION_H
#define SIMURGH_PRELOAD_SESSION_H

#include "interpose.h"

/* NULL until the volume is first used, and for good if the pool cannot be mounted. */
extern struct simurgh *volume;
extern char prefix[];
extern size_t prefix_length; /* 0 if the environment names no volume */

/* Calls a function of libsimurghfs, and gives the C library's result: EIO without a volume. */
#define VOLUME_CALL(function, ...) libc_result(volume ? function(volume, __VA_ARGS__) : -EIO)

/* Whether the environment names a volume. */
bool is_configured(void);
/* Takes over the descriptors and the working directory of the program that ran exec. */
void inherit_once(void);
void mount_once(void);
/* Whether this thread is mounting the volume, so that its calls on the pool must go to the host. */
bool is_mounting(void);

#endif
