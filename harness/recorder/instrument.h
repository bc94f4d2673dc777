// SPDX-License-Identifier: GPL-2.0-or-later
/* Adds the helper calls to each block of guest code. */
#ifndef CRASHLINE_INSTRUMENT_H
#define CRASHLINE_INSTRUMENT_H

#include "context.h"

IRSB *instrument(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
                 const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word,
                 IRType host_word);

#endif
