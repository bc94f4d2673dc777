/* Changing a directory: the protocol of Hardened.tla. */
#ifndef SIMURGH_PROTOCOL_H
#define SIMURGH_PROTOCOL_H

#include "survey.h"

MODELLED int change_directory(struct simurgh *v, const struct request *request);
/* `again` is set by a helper, which repeats the commit of a dead actor. */
void commit(struct simurgh *v, struct actor *self, bool again);
void finish_rename(struct simurgh *v, uint64_t from, uint64_t to, uint64_t slot);

#endif
