// SPDX-License-Identifier: GPL-2.0-or-later
/* HotSpot exports tables of its own structures' layout for debuggers. Every address here comes from
 * the program's memory, so each is tested before it is read.
 */
#include "java.h"

enum {
    METHOD_SLOT = 3, /* in words below an interpreted frame's frame pointer */
    BYTECODE_SLOT = 8,
    HAS_LINE_TABLE = 1,
    LONG_ENTRY = 0xff,
    LINE_BITS = 3,
    LAST_DIGIT_BELOW = 192, /* of a number in a long entry */
    DIGIT_BITS = 6,
    DIGITS_MAX = 5,
};

struct field_entry {
    const HChar *type, *field, *field_type;
    Int is_static;
    ULong offset;
    Addr address;
};

struct type_entry {
    const HChar *type, *superclass;
    Int traits[3];
    ULong bytes;
};

/* Where the interpreter's code lies, and then offsets and sizes. */
static struct {
    Addr code_start, code_end;
    UWord method_body, body_constants, body_name, body_code_bytes, body_flags, body_bytes;
    UWord constants_class, constants_file, constants_bytes;
    UWord class_name, symbol_length, symbol_text;
} layout;

static UWord number_at(Addr address, SizeT bytes)
{
    UWord number = 0;
    if (is_readable(address, bytes))
        VG_(memcpy)(&number, (const void *)address, bytes);
    return number;
}

static Addr pointer_at(Addr address)
{
    return number_at(address, sizeof(Addr));
}

static Addr exported_table(const HChar *name)
{
    Addr address = 0;
    VG_(lookup_symbol_SLOW)(VG_(current_DiEpoch)(), "libjvm.so", name, &address);
    return pointer_at(address);
}

/* A static field's address, or another's offset. It is 0 if this release has no such field. */
static UWord field(const struct field_entry *entry, const HChar *type, const HChar *name)
{
    for (; entry->type; entry++)
        if (VG_STREQ(entry->type, type) && VG_STREQ(entry->field, name))
            return entry->is_static ? entry->address : entry->offset;
    return 0;
}

static UWord size(const struct type_entry *entry, const HChar *type)
{
    while (entry->type && !VG_STREQ(entry->type, type))
        entry++;
    return entry->bytes;
}

static void read_layout(void)
{
    const struct field_entry *fields = (const void *)exported_table("gHotSpotVMStructs");
    const struct type_entry *types =
        fields ? (const void *)exported_table("gHotSpotVMTypes") : NULL;
    if (!types)
        return;
    Addr code = pointer_at(field(fields, "AbstractInterpreter", "_code"));
    layout.code_start = pointer_at(code + field(fields, "StubQueue", "_stub_buffer"));
    layout.code_end = layout.code_start +
                      number_at(code + field(fields, "StubQueue", "_buffer_limit"), sizeof(Int));
    layout.method_body = field(fields, "Method", "_constMethod");
    layout.body_constants = field(fields, "ConstMethod", "_constants");
    layout.body_name = field(fields, "ConstMethod", "_name_index");
    layout.body_code_bytes = field(fields, "ConstMethod", "_code_size");
    layout.body_flags = field(fields, "ConstMethod", "_flags");
    layout.body_bytes = size(types, "ConstMethod");
    layout.constants_class = field(fields, "ConstantPool", "_pool_holder");
    layout.constants_file = field(fields, "ConstantPool", "_source_file_name_index");
    layout.constants_bytes = size(types, "ConstantPool");
    layout.class_name = field(fields, "Klass", "_name");
    layout.symbol_length = field(fields, "Symbol", "_length");
    layout.symbol_text = field(fields, "Symbol", "_body");
}

struct java_frame java_frame_at(Addr ip, Addr frame_pointer)
{
    static UInt generation_tried;
    if (!layout.code_start && generation_tried != VG_(debuginfo_generation)() &&
        !VG_(find_DebugInfo)(VG_(current_DiEpoch)(), ip)) {
        generation_tried = VG_(debuginfo_generation)();
        read_layout();
    }
    if (ip < layout.code_start || ip >= layout.code_end)
        return (struct java_frame){0};
    return (struct java_frame){pointer_at(frame_pointer - METHOD_SLOT * sizeof(Addr)),
                               pointer_at(frame_pointer - BYTECODE_SLOT * sizeof(Addr))};
}

/* Adds at most so many bytes to the text. */
static void append_symbol(HChar *text, Addr symbol, SizeT bytes_max)
{
    SizeT bytes = min_of(number_at(symbol + layout.symbol_length, sizeof(UShort)), bytes_max);
    if (is_readable(symbol + layout.symbol_text, bytes))
        VG_(strncat)(text, (const HChar *)(symbol + layout.symbol_text), bytes);
}

static Addr constant(Addr constants, Addr index)
{
    return pointer_at(constants + layout.constants_bytes +
                      number_at(index, sizeof(UShort)) * sizeof(Addr));
}

static Int next_signed(Addr *at)
{
    UInt sum = 0;
    for (UInt digit = 0; digit < DIGITS_MAX; digit++) {
        UInt byte = number_at((*at)++, 1);
        sum += byte << DIGIT_BITS * digit;
        if (byte < LAST_DIGIT_BELOW)
            break;
    }
    return (Int)(sum >> 1) ^ -(Int)(sum & 1);
}

/* The table follows the bytecodes. Each entry changes a position among them and its line. */
static UInt line_of(Addr body, Addr bytecode)
{
    if (!layout.body_flags || !(number_at(body + layout.body_flags, 1) & HAS_LINE_TABLE))
        return 0;
    Addr code = body + layout.body_bytes;
    Addr at = code + number_at(body + layout.body_code_bytes, sizeof(UShort));
    Long position = 0;
    Long best_position = 0;
    Int line = 0;
    Int best_line = 0;
    for (UInt entry; (entry = number_at(at++, 1)) != 0;) {
        position += entry == LONG_ENTRY ? next_signed(&at) : (Int)(entry >> LINE_BITS);
        line += entry == LONG_ENTRY ? next_signed(&at) : (Int)(entry % (1U << LINE_BITS));
        if (position >= best_position && position <= (Long)(bytecode - code)) {
            best_position = position;
            best_line = line;
        }
    }
    return best_line;
}

void java_source_of(struct java_frame frame, struct java_source *source)
{
    enum { ROOM = JAVA_NAME_MAX_BYTES - sizeof "java:" };
    Addr body = pointer_at(frame.method + layout.method_body);
    Addr constants = pointer_at(body + layout.body_constants);
    Addr class = pointer_at(constants + layout.constants_class);
    *source = (struct java_source){.file = "java:", .line = line_of(body, frame.bytecode)};
    append_symbol(source->file, constant(constants, constants + layout.constants_file), ROOM);
    append_symbol(source->method, pointer_at(class + layout.class_name), ROOM);
    VG_(strcat)(source->method, ".");
    append_symbol(source->method, constant(constants, body + layout.body_name), ROOM);
}
