/* Pins, which keep an open inode alive after its last name is gone. */
#ifndef SIMURGH_PINS_H
#define SIMURGH_PINS_H

#include "volume.h"

void pin_set(struct simurgh *v, int process, uint32_t index, uint64_t inode);
void pin_drop(struct simurgh *v, uint64_t *pin);
/* Whether an inode that is losing its last name has to stay. The caller holds its guard_key. */
bool pin_outlives(struct simurgh *v, uint64_t inode);

#endif
