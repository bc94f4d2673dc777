#ifndef CRASHLINE_START_H
#define CRASHLINE_START_H

#define DEVICE "/dev/pmem0"
#define MOUNT_POINT "/volume"

/* Loads the initramfs's modules and waits for the devices. Returns the channel to the host. */
int start_guest(void);

#endif
