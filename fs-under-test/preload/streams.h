/* stdio on the volume's files. */
#ifndef SIMURGH_PRELOAD_STREAMS_H
#define SIMURGH_PRELOAD_STREAMS_H

#include "interpose.h"

/* From now on the C library's streams read and write through the layer. The layer's constructor
 * may call this. */
void streams_divert(void);

#endif
