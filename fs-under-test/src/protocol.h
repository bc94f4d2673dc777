/* Changing a directory: the protocol of tla/Hardened.tla. */
#ifndef SIMURGH_PROTOCOL_H
#define SIMURGH_PROTOCOL_H

#include "survey.h"

MODELLED int change_directory(struct simurgh *v, const struct request *request);
/* A helper commits `again`. */
void commit(struct simurgh *v, struct actor *self, bool again);
void finish_rename(struct simurgh *v, uint64_t from, uint64_t to, uint64_t slot);

#endif
