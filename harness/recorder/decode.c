// SPDX-License-Identifier: GPL-2.0-or-later
#include "decode.h"

struct prefixes {
    Bool lock, operand_size, address_size, rep, repne;
    Int segment;
    UChar rex;
};

enum { REX_B = 1, REX_X = 2, INSTRUCTION_MAX_BYTES = 15 };

static const UChar *read_prefixes(const UChar *code, struct prefixes *found)
{
    for (const UChar *end = code + INSTRUCTION_MAX_BYTES - 1; code < end; code++) {
        if ((*code & 0xf0) == 0x40) {
            found->rex = *code;
            continue;
        }
        if (*code == 0xf0)
            found->lock = True;
        else if (*code == 0x66)
            found->operand_size = True;
        else if (*code == 0x67)
            found->address_size = True;
        else if (*code == 0xf3)
            found->rep = True;
        else if (*code == 0xf2)
            found->repne = True;
        else if (*code == 0x64 || *code == 0x65)
            found->segment = *code == 0x64 ? GUEST(FS_CONST) : GUEST(GS_CONST);
        else if (*code != 0x26 && *code != 0x2e && *code != 0x36 && *code != 0x3e)
            break;
        found->rex = 0; /* REX counts only right before the opcode */
    }
    return code;
}

static Int general_register(UInt low_bits, Bool extended)
{
    return GUEST(RAX) + 8 * (Int)((low_bits & 7) + (extended ? 8 : 0));
}

/* Reads ModRM and what follows it, for an instruction with no immediate. Returns its end. */
static const UChar *read_operand(const UChar *code, const struct prefixes *prefixes,
                                 struct memory_operand *operand)
{
    UInt mod = *code >> 6;
    UInt base = *code++ & 7;
    Bool relative = mod == 0 && base == 5;
    *operand = (struct memory_operand){.segment = prefixes->segment,
                                       .base = NO_REGISTER,
                                       .index = NO_REGISTER,
                                       .is_32_bit = prefixes->address_size};
    if (base == 4) {
        Int index = general_register(*code >> 3, (prefixes->rex & REX_X) != 0);
        operand->index = index == GUEST(RSP) ? NO_REGISTER : index;
        operand->scale = *code >> 6;
        base = *code++ & 7;
    }
    Bool has_base = mod != 0 || base != 5;
    if (has_base)
        operand->base = general_register(base, (prefixes->rex & REX_B) != 0);
    if (mod == 1) {
        operand->displacement = (ULong)(Long)(Char)*code++;
    } else if (mod == 2 || !has_base) {
        Int displacement;
        VG_(memcpy)(&displacement, code, sizeof displacement);
        operand->displacement = (ULong)(Long)displacement;
        code += sizeof displacement;
    }
    if (relative)
        operand->displacement += (Addr)code;
    return code;
}

/* 0F AE holds the flushes and the fences, among others. */
static void decode_group_15(Addr ip, const UChar *modrm, const struct prefixes *prefixes,
                            struct instruction *out)
{
    UInt operation = *modrm >> 3 & 7;
    if (operation < 6 || prefixes->rep || prefixes->repne || prefixes->lock)
        return;
    if (*modrm >> 6 == 3) {
        if (!prefixes->operand_size) {
            out->kind = INSTRUCTION_FENCE;
            out->variant = operation == 7 ? CL_SFENCE : CL_MFENCE;
        }
    } else if (operation == 7 || prefixes->operand_size) {
        out->kind = INSTRUCTION_FLUSH;
        out->variant = CL_CLFLUSH;
        if (prefixes->operand_size)
            out->variant = operation == 7 ? CL_CLFLUSHOPT : CL_CLWB;
        out->bytes = (Addr)read_operand(modrm, prefixes, &out->operand) - ip;
    }
}

/* `opcode` follows 0F, or a VEX prefix that stands for it. */
static void decode_vector_store(const UChar *opcode, const struct prefixes *prefixes,
                                struct instruction *out)
{
    if (*opcode == 0x2b || *opcode == 0xe7 || *opcode == 0xc3) {
        out->kind = INSTRUCTION_NON_TEMPORAL;
    } else if (*opcode == 0xf7) {
        Int number = opcode[1] & 7;
        out->kind = INSTRUCTION_BYTE_MASKED;
        if (prefixes->operand_size)
            out->mask_register = GUEST(YMM0) + 32 * (number + (prefixes->rex & REX_B ? 8 : 0));
        else
            out->mask_register = GUEST(FPREG) + 8 * number;
    }
}

struct instruction decode(Addr ip)
{
    struct prefixes prefixes = {.segment = NO_REGISTER};
    const UChar *code = read_prefixes((const UChar *)ip, &prefixes);
    struct instruction out = {.kind = INSTRUCTION_OTHER, .locked = prefixes.lock};
    switch (code[0]) {
    case 0x86:
    case 0x87: /* xchg with memory is locked without the prefix */
        out.locked = code[1] >> 6 != 3;
        break;
    case 0xa4:
    case 0xa5:
    case 0xaa:
    case 0xab:
        if (prefixes.rep || prefixes.repne)
            out.kind = INSTRUCTION_REP_STORE;
        break;
    case 0xc5:
        prefixes.operand_size = True;
        decode_vector_store(code + 2, &prefixes, &out);
        break;
    case 0xc4:
        prefixes.operand_size = True;
        prefixes.rex = code[1] & 0x20 ? 0 : REX_B;
        if ((code[1] & 0x1f) == 1)
            decode_vector_store(code + 3, &prefixes, &out);
        break;
    case 0x0f:
        if (code[1] == 0xae)
            decode_group_15(ip, code + 2, &prefixes, &out);
        else if (code[1] == 0xa2)
            out.kind = INSTRUCTION_CPUID;
        else if (code[1] == 0x0b || code[1] == 0xb9 || code[1] == 0xff)
            out.kind = INSTRUCTION_TRAP;
        else
            decode_vector_store(code + 1, &prefixes, &out);
        break;
    default:
        break;
    }
    return out;
}

const HChar *extension_of(Addr ip)
{
    struct prefixes prefixes = {0};
    const UChar *code = read_prefixes((const UChar *)ip, &prefixes);
    if (code[0] == 0x62)
        return "AVX-512";
    if (code[0] != 0x0f)
        return NULL;
    if (code[1] == 0x01 && code[2] == 0xfc)
        return "clzero";
    if (code[1] == 0x01 && code[2] == 0xe8)
        return "serialize";
    if (code[1] == 0x01 && code[2] == 0xfa && prefixes.rep)
        return "mcommit";
    if (code[1] == 0x38 && code[2] == 0xf9)
        return "movdiri";
    if (code[1] == 0x38 && code[2] == 0xf8)
        return prefixes.rep || prefixes.repne ? "enqcmd" : "movdir64b";
    return NULL;
}
