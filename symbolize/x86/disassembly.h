/*
 * One stretch of machine code with known bounds (a function, or its cold part), decoded from end to
 * end, with what can be proved about its branches and its stack pointer.
 */
#pragma once

#include "symbolize/elf/elf_file.h"
#include "symbolize/x86/decode.h"

#define FRAME_UNKNOWN INT32_MIN

/* Where sp and bp point, in bytes from the return address. */
struct frame {
    int32_t sp, bp;
};

#define FRAME_AT_ENTRY ((struct frame){.sp = 0, .bp = FRAME_UNKNOWN})

struct step {
    struct x86_instruction instruction;
    struct frame frame; /* before the instruction */
    bool reached;       /* by routine_enter(); exception handlers, for one, never are */
    bool targeted;      /* by a branch or a table of this routine */
    bool in_table;      /* by a table */
    bool switches;      /* an indirect jump that stays inside the function */
};

struct routine {
    uint64_t start, end;
    struct step *steps;
    size_t count;
    uint64_t *cold_cases; /* entries of its jump tables that lie in other routines */
    size_t cold_case_count;
    bool jumps_indirectly;
    bool sound;     /* every byte is code, and every branch lands on an instruction */
    bool irregular; /* some instruction is reached with two different stack pointers */
};

/* The bounds of the code around an address, by its symbol or its unwind entry. */
bool routine_bounds(struct elf_file *file, uint64_t address, uint64_t *start, uint64_t *end);
/* Decodes the code around an address. -ENOENT, with no error text, if its bounds are unknown. */
int routine_open(struct routine *routine, struct elf_file *file, uint64_t address);
void routine_close(struct routine *routine);

static inline bool routine_contains(const struct routine *routine, uint64_t address)
{
    return address >= routine->start && address < routine->end;
}

/* The instruction that starts at this address, or NULL. */
struct step *routine_step(const struct routine *routine, uint64_t address);
/* Works out the frame of each instruction that follows from entering here with this one. */
int routine_enter(struct routine *routine, uint64_t address, struct frame frame);
/* Where the routine runs on past its own end, and the instruction after which it does; or NULL. */
const struct step *routine_open_end(const struct routine *routine);

/* Where an instruction's memory operand is, in bytes from the return address, or FRAME_UNKNOWN. */
int32_t step_stack_offset(const struct step *step);
struct frame step_frame_after(const struct step *step);

/* Marks the targets of jump tables, and the jumps that use them. Part of routine_open(). */
int routine_read_tables(struct routine *routine, struct elf_file *file);

/* True for the part of a function that the compiler moved away as seldom run: "NAME.cold". */
bool routine_name_is_cold(const char *name);
