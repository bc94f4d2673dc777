/* Protecting a volume with a memory protection key. */
#ifndef SIMURGH_PROTECTION_H
#define SIMURGH_PROTECTION_H

#include "volume.h"

int protection_obtain_key(struct simurgh *v, struct simurgh_cause *cause);
/* Does nothing for a volume without a key. */
int protection_apply(const struct simurgh *v, void *start, size_t bytes,
                     struct simurgh_cause *cause);
/* Whether a caller's buffer lies in what the key protects. */
bool protection_covers(const struct simurgh *v, const void *buffer, size_t size);

#endif
