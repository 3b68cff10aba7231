/* V8's compact tables, which lead from an offset in machine code or bytecode to the source. */
#pragma once

#include "symbolize/node/release.h"

#define V8_NOT_INLINED (-1)

struct v8_position {
    int32_t offset;   /* in the script's text, or -1 if it is not known */
    int32_t inlining; /* the index of the inlined call that it lies in */
};

struct v8_position v8_position_of(uint64_t packed);
/* The position of the last entry at or before this offset. */
struct v8_position v8_position_at(const struct v8_release *release, const uint8_t *table,
                                  size_t size, int64_t code_offset);
/* The code offset of the last entry of a table that is not empty. */
size_t v8_last_position_entry(const struct v8_release *release, const uint8_t *table, size_t size);
/* For baseline code, whose table gives the length of the machine code of each bytecode; or -1. */
int64_t v8_baseline_bytecode_at(const struct v8_release *release, const uint8_t *table, size_t size,
                                const uint8_t *bytecodes, size_t count, uint64_t code_offset);
