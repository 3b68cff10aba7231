/* The kernel's symbols, read on first use. */
#pragma once

#include "symbolize/elf/elf_file.h"

/* Interned; the address in hex if the kernel hides its symbols. */
const char *kallsyms_name(uint64_t address);
/* Functions sorted by address; all addresses are 0 if the kernel hides them. */
const struct symbol *kallsyms_functions(size_t *count);

/* The functions in text of /proc/kallsyms, which their names point into. The caller frees them. */
int kallsyms_parse(char *text, struct symbol **functions, size_t *count);
