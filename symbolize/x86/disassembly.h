/*
 * A function, or its cold part, decoded from end to end, with what can be proved about its branches
 * and its stack pointer.
 */
#pragma once

#include "symbolize/elf/elf_file.h"
#include "symbolize/x86/decode.h"

#define OFFSET_UNKNOWN INT32_MIN

/* Where sp and bp point, in bytes from the return address. */
struct stack_offsets {
    int32_t sp, bp;
};

#define OFFSETS_AT_ENTRY ((struct stack_offsets){.sp = 0, .bp = OFFSET_UNKNOWN})

struct instruction {
    struct x86_instruction x86;
    struct stack_offsets offsets; /* before the instruction */
    bool reached;  /* by disassembly_enter(); exception handlers, for one, never are */
    bool targeted; /* by a branch or a table of this function */
    bool in_table; /* by a table */
    bool switches; /* an indirect jump that stays inside the function */
};

struct disassembly {
    uint64_t start, end;
    struct instruction *insns;
    size_t count;
    uint64_t *cold_cases; /* entries of its jump tables that lie in other functions */
    size_t cold_case_count;
    bool jumps_indirectly;
    bool sound; /* every byte is code, and every branch lands on an instruction */
};

/* The bounds of the code around an address, by its symbol or its unwind entry. */
bool disassembly_bounds(struct elf_file *file, uint64_t address, uint64_t *start, uint64_t *end);
/* Decodes the code around an address. -ENOENT, with no error text, if its bounds are unknown. */
int disassembly_open(struct disassembly *disassembly, struct elf_file *file, uint64_t address);
void disassembly_close(struct disassembly *disassembly);

static inline bool disassembly_contains(const struct disassembly *disassembly, uint64_t address)
{
    return address >= disassembly->start && address < disassembly->end;
}

/* The instruction that starts at this address, or NULL. */
struct instruction *disassembly_at(const struct disassembly *disassembly, uint64_t address);
/* Marks what can be reached from this address, and works out the stack offsets there. */
int disassembly_enter(struct disassembly *disassembly, uint64_t address,
                      struct stack_offsets offsets);
/* The last instruction, if execution can continue past it into the next function; or NULL. */
const struct instruction *disassembly_open_end(const struct disassembly *disassembly);

/* Where an instruction's memory operand is, in bytes from the return address, or OFFSET_UNKNOWN. */
int32_t instruction_stack_offset(const struct instruction *insn);
struct stack_offsets instruction_offsets_after(const struct instruction *insn);

/* Marks the targets of jump tables, and the jumps that use them. Part of disassembly_open(). */
int disassembly_read_tables(struct disassembly *disassembly, struct elf_file *file);

/* True for the part of a function that the compiler moved away as seldom run: "NAME.cold". */
bool symbol_is_cold_part(const char *name);
