/* Finding a function's entry (FDE) in .eh_frame. libunwind interprets it. */
#pragma once

#include "symbolize/elf/elf_file.h"

struct frame_entry {
    uint64_t address;     /* of the FDE itself */
    uint64_t start, size; /* of the code that it describes */
};

bool eh_frame_find(struct elf_file *file, uint64_t address, struct frame_entry *entry);

/*
 * False if the entry holds what would crash libunwind, which trusts its input: a register number
 * beyond its tables, a division, or saved states without end.
 */
bool eh_frame_is_safe(struct elf_file *file, const struct frame_entry *entry,
                      bool *has_expressions);
