/* The offsets in PHP's structures that differ between releases. */
#pragma once

#include "symbolize/elf/elf_file.h"

struct php_release {
    const char *build_id;     /* ZEND_MODULE_BUILD_ID, which changes whenever a structure does */
    int current_execute_data; /* in zend_executor_globals */
    struct {
        int last, opcodes, filename;
    } op_array;
    struct {
        int execute_data, parent, execute_fake;
    } generator;
};

/* NULL for a release that is not known, and for thread-safe and debug builds. */
const struct php_release *php_release_of(struct elf_file *file);
