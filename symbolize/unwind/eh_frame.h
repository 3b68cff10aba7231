/* Finding a function's entry (FDE) in .eh_frame or .debug_frame. libunwind interprets it. */
#pragma once

#include "symbolize/elf/elf_file.h"

struct frame_entry {
    struct elf_file *file; /* whose bytes hold the FDE: the code's own, or debug_frame_image() */
    uint64_t address;      /* of the FDE itself */
    uint64_t start, size;  /* of the code that it describes */
};

bool eh_frame_find(struct elf_file *file, uint64_t address, struct frame_entry *entry);

/*
 * False if the entry holds what would crash libunwind, which trusts its input: a register number
 * beyond its tables, a division, or saved states without end.
 */
bool eh_frame_is_safe(const struct frame_entry *entry, bool *has_expressions);
