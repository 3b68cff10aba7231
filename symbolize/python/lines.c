/* An instruction that has no line, such as the jump back of a loop, gets the line before it. */
#include "symbolize/python/lines.h"

#include <stdbool.h>

enum {
    NO_LINE_IN_3_10 = -128,
    INSTRUCTION_BYTES = 2,

    /* From 3.11 an entry starts with the byte 1 KKKK NNN: its kind, and its instructions - 1. */
    ENTRY_START = 0x80,
    KIND_SAME_LINE = 10, /* 11 and 12 are one and two lines on; lower kinds stay on the line */
    KIND_NO_COLUMNS = 13,
    KIND_LONG = 14,
    VARINT_MORE = 0x40,
    VARINT_BITS = 6,
};

/* co_lnotab: pairs of the bytes up to a change of line, and that change. */
static int64_t in_lnotab(const uint8_t *table, size_t size, uint64_t offset)
{
    int64_t line = 0;

    for (size_t i = 0, start = 0; i + 1 < size && (start += table[i]) <= offset; i += 2)
        line += (int8_t)table[i + 1];
    return line;
}

/* 3.10: pairs of the bytes that a line covers, and the change that leads to that line. */
static int64_t in_line_table(const uint8_t *table, size_t size, uint64_t offset)
{
    int64_t line = 0;

    for (size_t i = 0, start = 0; i + 1 < size && start <= offset; start += table[i], i += 2) {
        if ((int8_t)table[i + 1] != NO_LINE_IN_3_10)
            line += (int8_t)table[i + 1];
    }
    return line;
}

/* The lowest bit is the sign. */
static int64_t signed_varint(const uint8_t *bytes, size_t size)
{
    int64_t value = 0;
    bool more = true;

    for (size_t i = 0; more && i < size && i * VARINT_BITS < 32; i++) {
        value |= (int64_t)(bytes[i] % VARINT_MORE) << i * VARINT_BITS;
        more = bytes[i] & VARINT_MORE;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

static int64_t in_location_table(const uint8_t *table, size_t size, uint64_t offset)
{
    int64_t line = 0;

    for (size_t i = 0, start = 0; i < size && start <= offset; i++) {
        int kind = table[i] >> 3 & 0xf;

        if (!(table[i] & ENTRY_START))
            continue;
        if (kind == KIND_NO_COLUMNS || kind == KIND_LONG)
            line += signed_varint(table + i + 1, size - i - 1);
        else if (kind > KIND_SAME_LINE && kind < KIND_NO_COLUMNS)
            line += kind - KIND_SAME_LINE;
        start += (size_t)((table[i] & 7) + 1) * INSTRUCTION_BYTES;
    }
    return line;
}

int64_t python_line_offset(int minor, const uint8_t *table, size_t size, uint64_t offset)
{
    if (minor < 10)
        return in_lnotab(table, size, offset);
    return minor == 10 ? in_line_table(table, size, offset)
                       : in_location_table(table, size, offset);
}
