/* The three formats in which a code object maps its instructions to lines. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* offset is an instruction's, in bytes. Returns how far its line is from the code's first line. */
int64_t python_line_offset(int minor, const uint8_t *table, size_t size, uint64_t offset);
