#include "decode.h"

#include <string.h>

#include "boundary.h"
#include "event_kinds.h"

enum { LOCK = 0xf0, REPNE = 0xf2, REP = 0xf3, OPERAND_SIZE = 0x66, ES = 0x26 };
enum { ESCAPE = 0x0f, SHORT_VEX = 0xc5, LONG_VEX = 0xc4, SECOND_MAP = 0x100 };
enum { TEST_BYTE = 0x84, FLUSH_OR_FENCE = SECOND_MAP | 0xae };

struct parts {
    bool is_locked, repeats, has_operand_size;
    size_t opcode_start;
    unsigned opcode, extension; /* the second is the `reg` field of the ModRM byte */
    bool has_memory_operand;
};

static struct parts split(const uint8_t *bytes)
{
    struct parts parts = {0};
    size_t at = 0;
    for (; bytes[at] && strchr("\xf0\xf2\xf3\x2e\x36\x3e\x26\x64\x65\x66\x67", bytes[at]); at++) {
        parts.is_locked |= bytes[at] == LOCK;
        parts.repeats |= bytes[at] == REP || bytes[at] == REPNE;
        parts.has_operand_size |= bytes[at] == OPERAND_SIZE;
    }
    at += (bytes[at] & 0xf0) == 0x40; /* REX */
    parts.opcode_start = at;
    unsigned map = 0;
    if (bytes[at] == LONG_VEX) {
        map = (bytes[at + 1] & 0x1f) * SECOND_MAP;
        at += 3;
    } else if (bytes[at] == SHORT_VEX || bytes[at] == ESCAPE) {
        map = SECOND_MAP;
        at += bytes[at] == ESCAPE ? 1 : 2;
    }
    parts.opcode = map | bytes[at];
    parts.extension = bytes[at + 1] >> 3 & 7;
    parts.has_memory_operand = bytes[at + 1] < 0xc0;
    return parts;
}

static struct decoded flush_of(struct parts parts, enum effect effect)
{
    if (parts.extension == 6)
        return (struct decoded){effect, CL_CLWB};
    return (struct decoded){effect, parts.has_operand_size ? CL_CLFLUSHOPT : CL_CLFLUSH};
}

static bool has_flush_operands(struct parts parts)
{
    return parts.has_memory_operand && !parts.repeats &&
           (parts.extension == 7 || (parts.extension == 6 && parts.has_operand_size));
}

/* The commonest instructions that only load, or store only to the stack. Any other is watched. */
static bool cannot_store_to_nvdimm(struct parts parts)
{
    const unsigned opcode = parts.opcode;
    const bool is_arithmetic_into_register = opcode < 0x40 && (opcode & 6) == 2;
    const bool is_comparison = opcode == 0x38 || opcode == 0x39 || opcode == 0x84 ||
                               opcode == 0x85 || ((opcode & ~3U) == 0x80 && parts.extension == 7) ||
                               ((opcode & ~1U) == 0xf6 && parts.extension == 0);
    const bool is_load =
        opcode == 0x8a || opcode == 0x8b || opcode == 0x63 || (opcode & ~9U) == (SECOND_MAP | 0xb6);
    const bool is_push_or_pop = (opcode & ~0xfU) == 0x50;
    return is_arithmetic_into_register || is_comparison || is_load || is_push_or_pop;
}

static enum effect effect_of(struct parts parts)
{
    switch (parts.opcode) {
    case 0xe8:
        return CALL;
    case 0xff:
        if (parts.extension == 2)
            return CALL;
        break;
    case 0xc3:
        return RETURN;
    case 0x86: /* xchg */
    case 0x87:
        return parts.has_memory_operand ? LOCKED_STORE : NO_EFFECT;
    case 0xa4: /* movs and stos */
    case 0xa5:
    case 0xaa:
    case 0xab:
        return parts.repeats ? REPEATED_STORE : MAY_STORE;
    case SECOND_MAP | 0xc3: /* movnti, movntps, movntq, maskmovq and their like */
    case SECOND_MAP | 0x2b:
    case SECOND_MAP | 0xe7:
    case SECOND_MAP | 0xf7:
        return NON_TEMPORAL_STORE;
    case SECOND_MAP | 0x09: /* wbinvd */
        return WRITE_BACK_ALL;
    default:
        break;
    }
    if (parts.is_locked)
        return LOCKED_STORE;
    return cannot_store_to_nvdimm(parts) ? NO_EFFECT : MAY_STORE;
}

struct decoded decode(const uint8_t *bytes, size_t length)
{
    static const uint8_t boundary[] = {BOUNDARY_BYTES};
    if (length == sizeof boundary && memcmp(bytes, boundary, length) == 0)
        return (struct decoded){BOUNDARY, 0};
    const struct parts parts = split(bytes);
    if (parts.opcode == TEST_BYTE && bytes[0] == ES && has_flush_operands(parts))
        return flush_of(parts, REWRITTEN_FLUSH);
    if (parts.opcode == FLUSH_OR_FENCE && has_flush_operands(parts))
        return flush_of(parts, FLUSH);
    if (parts.opcode == FLUSH_OR_FENCE && !parts.has_memory_operand && parts.extension >= 6 &&
        !parts.repeats && !parts.has_operand_size)
        return (struct decoded){FENCE, parts.extension == 6 ? CL_MFENCE : CL_SFENCE};
    return (struct decoded){effect_of(parts), 0};
}

/* A needless `es` prefix takes the place of the escape byte, and marks the result. */
size_t rewrite_flush(uint8_t *bytes)
{
    const size_t prefixes = split(bytes).opcode_start;
    memmove(bytes + 1, bytes, prefixes);
    bytes[0] = ES;
    bytes[prefixes + 1] = TEST_BYTE;
    return prefixes + 2;
}
