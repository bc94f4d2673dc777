/* What a process hands over across exec. */
#ifndef SIMURGH_BEQUESTS_H
#define SIMURGH_BEQUESTS_H

#include "volume.h"

/* Whether the kernel has a lock on that byte, or cannot be asked. */
bool pool_is_held(const struct simurgh *v, off_t byte);

#endif
