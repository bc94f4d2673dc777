// SPDX-License-Identifier: GPL-2.0-or-later
/* Names the methods and lines of the frames that HotSpot's interpreter runs. */
#ifndef CRASHLINE_JAVA_H
#define CRASHLINE_JAVA_H

#include "context.h"

enum { JAVA_NAME_MAX_BYTES = 256 };

struct java_frame {
    Addr method; /* 0 if it is no interpreted frame */
    Addr bytecode;
};

struct java_source {
    HChar file[JAVA_NAME_MAX_BYTES];       /* "java:", and then its name without a folder */
    HChar method[2 * JAVA_NAME_MAX_BYTES]; /* as in java/lang/String.length */
    UInt line;                             /* 0 if it is not known */
};

struct java_frame java_frame_at(Addr ip, Addr frame_pointer);
void java_source_of(struct java_frame frame, struct java_source *source);

#endif
