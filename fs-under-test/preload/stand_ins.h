/* Stand-ins: the kernel's descriptors that occupy the numbers of the volume's descriptors.
 *
 * A stand-in is an O_PATH descriptor of a sealed memfd, so a call that bypasses the layer fails
 * with EBADF. A blank stand-in has an empty memfd, and serves any file that only this process has
 * open. A labelled one belongs to one open file description that other processes share: the memfd's
 * name says which file it is, and its content is the position and the status flags.
 */
#ifndef SIMURGH_PRELOAD_STAND_INS_H
#define SIMURGH_PRELOAD_STAND_INS_H

#include "interpose.h"

#define LABEL_BYTES 128

/* All that another process needs to open the same file and hold the same locks. */
struct label {
    struct simurgh_handle handle;
    int flags;
    uint32_t owner; /* of the description's locks, or 0 */
};

/* Returns 0 or a negative errno. */
int label_write(int file, uint32_t owner, char text[LABEL_BYTES]);
/* Reads the label of the stand-in that a link in /proc leads to, and mounts the volume if it has
 * one. Returns false for anything but a stand-in of this volume. */
bool label_read(const char *link, struct label *label);

/* These return a descriptor with FD_CLOEXEC, or -1 with errno set. */
int stand_in_blank(void);
/* Also moves the file's position and status flags into the stand-in. */
int stand_in_labelled(int file, uint32_t owner);
/* Makes the file use the position and status flags in a labelled stand-in. */
bool stand_in_join(int fd, int file);

/* Whether the target of a link in /proc is a stand-in's memfd. */
bool is_stand_in_name(const char *target);
/* Whether the host has opened a stand-in's memfd, as through a symbolic link to /dev/fd. */
bool is_reopened_stand_in(int fd);

#endif
