/* The processes that have a volume mounted. */
#ifndef SIMURGH_PROCESSES_H
#define SIMURGH_PROCESSES_H

#include "volume.h"

/* Another descriptor of the pool, or -1 with errno set. */
int pool_reopen(const struct simurgh *v, int access);
/* A slot that lasts as long as the descriptor's open file, or -1. */
int process_take_slot(struct simurgh *v, int fd);
int process_join(struct simurgh *v, struct simurgh_cause *cause);
void process_leave(struct simurgh *v);
void processes_reap(struct simurgh *v);

#endif
