/* The processes that have a volume mounted. */
#ifndef SIMURGH_PROCESSES_H
#define SIMURGH_PROCESSES_H

#include "volume.h"

/* Another descriptor of the pool, even if its file was moved, or -1 with errno set. */
int pool_reopen(const struct simurgh *v, int access);
/* A slot that lasts as long as the descriptor's open file, or -1. */
int process_take_slot(struct simurgh *v, int fd);
int process_join(struct simurgh *v, struct simurgh_cause *cause);
void process_leave(struct simurgh *v);
/* For a holder whose death the kernel may be unable to mark: asks whether its process is gone. */
void process_check_holder(struct simurgh *v, uint64_t holder);
/* The link in /proc that gives the present path of the pool's file. */
#define POOL_LINK_BYTES 80
void pool_link(const struct simurgh *v, const char *process, char link[POOL_LINK_BYTES]);
void processes_reap(struct simurgh *v);

#endif
