/* Recovery, which the first process to mount a volume runs. */
#ifndef SIMURGH_RECOVERY_H
#define SIMURGH_RECOVERY_H

#include "volume.h"

int recover(struct simurgh *v, struct simurgh_cause *cause);

#endif
