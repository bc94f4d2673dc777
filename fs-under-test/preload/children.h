/* Making processes: fork, vfork and clone. */
#ifndef SIMURGH_PRELOAD_CHILDREN_H
#define SIMURGH_PRELOAD_CHILDREN_H

#include "interpose.h"

/* Registers the fork handlers. Call it after the mount, which registers libsimurghfs's: ours then
 * hold the tables' lock while those run. */
void children_watch_forks(void);

/* Makes the system call fork, clone or clone3 for syscall(). */
long children_system_call(long number, const long arguments[5]);

#endif
