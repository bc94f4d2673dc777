/* The table of open files. */
#ifndef SIMURGH_DESCRIPTORS_H
#define SIMURGH_DESCRIPTORS_H

#include "volume.h"

struct file *file_reserve(struct simurgh *v);
void file_pin(struct simurgh *v, struct file *file, struct handle handle);
void file_unpin(struct simurgh *v, struct file *file);
int file_install(struct simurgh *v, struct file *file);
/* NULL unless the descriptor is open. */
struct file *file_get(struct simurgh *v, int descriptor);
void file_put(struct simurgh *v, struct file *file);
void files_copy_pins(struct simurgh *v, int child);
void files_adopt(struct simurgh *v);

#endif
