/* An ELF file as it is mapped into a process. */
#pragma once

#include "symbolize/elf/elf_file.h"

struct module {
    struct elf_file *file;
    uint64_t bias; /* run-time address minus link-time address */
    const char *path;
};
