/* The instruction with which the guest's agent marks the start and the end of each request. It is
 * a NOP, so it works in user mode and without the plugin, and is in exact order with the stores. */
#ifndef CRASHLINE_BOUNDARY_H
#define CRASHLINE_BOUNDARY_H

#define BOUNDARY_BYTES 0x0f, 0x1f, 0x84, 0x00, 0x43, 0x52, 0x4c, 0x42

#endif
