/* Passing the volume's descriptors to other processes and to the next program. */
#ifndef SIMURGH_PRELOAD_INHERITANCE_H
#define SIMURGH_PRELOAD_INHERITANCE_H

#include "interpose.h"

/* Before a new process is made: gives every description a labelled stand-in. The caller holds the
 * tables' lock. */
void descriptions_share_all(void);
/* In the new process: drops the descriptions that could not be shared. They give EBADF from then
 * on, since with a position of their own they would write over the parent's data. */
void descriptions_drop_unshared(void);

/* Before a program is started, in this process or (`replaces_us` false) in a child that the C
 * library makes: shares the descriptors that outlast exec. Sets `*handover` to a descriptor that
 * keeps their files and locks alive meanwhile, or to -1. The caller closes it afterwards. */
int handover_begin(bool replaces_us, int *handover);

/* Marks what may be a stand-in or a handover as INHERITED. The layer's constructor may call this.
 */
void inherited_descriptors_find(void);
extern bool has_inherited_descriptors; /* whether it has marked any */
/* Opens the files of the marked stand-ins, and closes the handovers. */
void inherited_descriptors_open(void);

#endif
