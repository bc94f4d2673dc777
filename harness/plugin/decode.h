/* What an x86-64 instruction means for persistence. */
#ifndef CRASHLINE_DECODE_H
#define CRASHLINE_DECODE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* More than the longest instruction, so that decoding needs no test of its length. */
enum { INSTRUCTION_ROOM = 32 };

enum effect {
    NO_EFFECT,
    MAY_STORE,
    REPEATED_STORE,
    NON_TEMPORAL_STORE,
    LOCKED_STORE,
    FLUSH,
    REWRITTEN_FLUSH,
    FENCE,
    WRITE_BACK_ALL,
    CALL,
    RETURN,
    BOUNDARY,
};

struct decoded {
    enum effect effect;
    uint8_t flags; /* of a flush or a fence, as in event_kinds.h */
};

/* `bytes` is padded with zeros to INSTRUCTION_ROOM. */
struct decoded decode(const uint8_t *bytes, size_t length);

/* QEMU translates a flush as a NOP, and so never shows its address. This turns it into a `test` of
 * the same length and operand, whose load does. The flags change, which the kernel allows for: its
 * flushes are inline assembly. Returns how many of the first bytes are new. */
size_t rewrite_flush(uint8_t *bytes);

#endif
