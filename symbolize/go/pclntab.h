/* Go's table of functions, in each of its four formats. Every offset in it is untrusted. */
#pragma once

#include "symbolize/elf/code_tables.h"

struct go_bytes {
    const uint8_t *start;
    size_t size;
};

struct go_pclntab {
    struct elf_file *file;
    uint64_t address;
    struct go_bytes all;
    int format;  /* the release that brought it in: 2, 16, 18 or 20 */
    int version; /* the release that wrote it; format, until the caller knows better */
    size_t count;
    uint64_t text;     /* what entries are relative to, from format 18 */
    uint64_t funcdata; /* what a function's data is relative to, from format 18; 0 if unknown */
    struct go_bytes names, units, files, values, functions;
};

/* One function's record. */
struct go_function {
    uint64_t entry, limit;  /* limit is where the next function starts */
    struct go_bytes fields; /* what follows the entry in the record */
};

/* False unless a well-formed header is at this address. */
bool go_pclntab_open(struct go_pclntab *table, struct elf_file *file, uint64_t address);
/* The link-time address of a byte of the table. */
uint64_t go_pclntab_address(const struct go_pclntab *table, const uint8_t *byte);
bool go_pclntab_function(const struct go_pclntab *table, size_t index,
                         struct go_function *function);

/* NULL if the record is damaged. */
const char *go_function_name(const struct go_pclntab *table, const struct go_function *function);
const char *go_function_file(const struct go_pclntab *table, const struct go_function *function,
                             uint64_t address);
/* Its length without padding; 0 if it has no table of frame sizes, and so is not Go's. */
uint64_t go_function_size(const struct go_pclntab *table, const struct go_function *function);
/* Each is negative if unknown. */
int32_t go_function_argument_size(const struct go_function *function);
int32_t go_function_frame_size(const struct go_pclntab *table, const struct go_function *function,
                               uint64_t address);
/* See go_binary_positions(). */
size_t go_function_positions(const struct go_pclntab *table, const struct go_function *function,
                             uint64_t address, struct code_position *positions, size_t capacity);
bool go_function_inlines(const struct go_pclntab *table, const struct go_function *function,
                         const char *name);
