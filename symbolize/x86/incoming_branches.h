/*
 * Jumps into a function from the rest of its file. Hand-written code shares its tails: the C
 * library's mempcpy jumps to the second instruction of memcpy.
 */
#pragma once

#include "symbolize/x86/disassembly.h"

/* False only if no direct jump or call outside the function can land on this address inside it. */
bool incoming_branch_possible(struct elf_file *file, const struct disassembly *disassembly,
                              uint64_t address);
