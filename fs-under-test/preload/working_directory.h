/* A working directory in the volume. */
#ifndef SIMURGH_PRELOAD_WORKING_DIRECTORY_H
#define SIMURGH_PRELOAD_WORKING_DIRECTORY_H

#include "process_state.h"

/* libsimurghfs's descriptor of the working directory, or -1 if that is on the host. */
static inline int working_directory(void)
{
    return LOAD(this_process->working_directory_plus_one) - 1;
}

void working_directory_inherit(void);
/* Gives a copied process_state a descriptor of its own. */
void working_directory_duplicate(void);
/* Records that the kernel's working directory is the real one again. */
void working_directory_left(void);
/* The absolute path of a directory of the volume. Returns 0 or a negative errno. */
int directory_path(int file, char path[PATH_MAX]);

#endif
