// SPDX-License-Identifier: GPL-2.0-or-later
/* The client requests that programs annotated for pmemcheck make, PMDK among them. */
#ifndef CRASHLINE_REQUESTS_H
#define CRASHLINE_REQUESTS_H

#include "context.h"

UWord answer_pmemcheck(UWord request, const UWord *args);

#endif
