/*
 * Some compilers describe their code in tables of their own, which survive stripping. Go's pclntab
 * is the example. For the code that they cover, such tables take the place of ELF symbols and of
 * .eh_frame. All addresses are link-time ones.
 */
#pragma once

#include "symbolize/elf/elf_file.h"

/* The frame of the function at one instruction. */
struct code_frame {
    uint32_t size;    /* bytes from the stack pointer up to the return address */
    bool outermost;   /* a stack starts with this function */
    bool other_stack; /* it may have switched stacks, and bp leads back */
    bool interrupts;  /* it was not called: its "return address" is where the caller stopped */
    /* Its usual caller, which bp leads past if it keeps no frame pointer of its own; or NULL. */
    const char *passed_caller;
};

/* The strings are raw bytes of the file. */
struct code_position {
    const char *function;
    const char *file; /* or NULL */
    uint32_t line;    /* or 0 */
};

/* Each operation finds nothing in a file that lacks the tables. */
struct code_tables {
    /* Sorted by address. */
    const struct symbol *(*functions)(struct elf_file *file, size_t *count);
    bool (*covers)(struct elf_file *file, uint64_t address);
    bool (*frame_at)(struct elf_file *file, uint64_t address, struct code_frame *frame);
    /* Stores the inlined functions, innermost first, then their holder. Returns how many. */
    size_t (*positions_at)(struct elf_file *file, uint64_t address, struct code_position *positions,
                           size_t capacity);
};

/* Must come before the first question about the file's symbols. */
void elf_file_use_code_tables(struct elf_file *file, const struct code_tables *tables);
