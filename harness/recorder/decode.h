// SPDX-License-Identifier: GPL-2.0-or-later
/* What an instruction's bytes say and Valgrind's intermediate code does not. */
#ifndef CRASHLINE_DECODE_H
#define CRASHLINE_DECODE_H

#include "context.h"

enum instruction_kind {
    INSTRUCTION_OTHER,
    INSTRUCTION_FLUSH,
    INSTRUCTION_FENCE,
    INSTRUCTION_NON_TEMPORAL,
    INSTRUCTION_BYTE_MASKED, /* non-temporal too */
    INSTRUCTION_REP_STORE,
    INSTRUCTION_CPUID,
    INSTRUCTION_TRAP, /* ud2 and its kin, which no CPU decodes either */
};

enum { NO_REGISTER = -1 };

/* segment + base + (index << scale) + displacement; registers are guest state offsets. */
struct memory_operand {
    Int segment, base, index;
    UInt scale;
    ULong displacement;
    Bool is_32_bit;
};

struct instruction {
    enum instruction_kind kind;
    Bool locked;
    UInt variant;                  /* of a flush or a fence, as the trace numbers them */
    Int mask_register;             /* of a byte-masked store */
    struct memory_operand operand; /* of a flush */
    UInt bytes;                    /* of a flush */
};

struct instruction decode(Addr ip);
/* The name of an instruction that Valgrind does not know, or of its extension; or NULL. */
const HChar *extension_of(Addr ip);

#endif
