/* Huge pages for the shared DRAM. */
#ifndef SIMURGH_HUGE_PAGES_H
#define SIMURGH_HUGE_PAGES_H

#include "volume.h"

/* As shmat. */
void *shared_attach(const struct simurgh *v, int id);
/* Call once for each range of blocks in which slabs have appeared. */
void shadows_use_huge_pages(const struct simurgh *v, uint64_t first, uint64_t count);

#endif
