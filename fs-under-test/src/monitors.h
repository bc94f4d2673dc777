/* Measurements of the device and the CPUs, which decide how a thread waits. */
#ifndef SIMURGH_MONITORS_H
#define SIMURGH_MONITORS_H

#include "volume.h"

uint64_t device_threshold(struct simurgh *v, uint64_t now);
enum simurgh_device device_class(uint64_t threshold);
uint64_t device_switch_ns(const struct simurgh *v);
void device_note_switch(struct simurgh *v, uint64_t ns);
void device_note_write(struct simurgh *v, uint64_t bytes, uint64_t ns);
bool system_is_busy(struct simurgh *v, uint64_t now);

#endif
