/*
 * A function's tail-call closure is all the code that can run at its own depth between its call and
 * its return: the function, its cold parts, and whatever it jumps to, in any module.
 */
#pragma once

#include "probes/plan/linkage.h"
#include "symbolize/x86/disassembly.h"

struct closure_part {
    const struct module *module;
    struct disassembly disassembly;
};

/* A jump that cannot be followed, or one that leads back to the function's entry. */
struct closure_gap {
    const struct closure_part *part;
    struct x86_instruction x86; /* an instruction that runs exactly when the jump is taken */
    int32_t sp;                 /* from the return address, or OFFSET_UNKNOWN */
    const char *why;            /* such as "a jump through a pointer" */
    bool conditional; /* the jump is a branch, so x86 is its target, outside the closure */
};

struct closure {
    struct closure_part *parts; /* the function itself first */
    size_t part_count;
    struct closure_gap *gaps;
    size_t gap_count;
    struct closure_gap *recursions; /* from other parts, or through the PLT */
    size_t recursion_count;
};

/* space may be NULL. -ENOENT, with no error text, if the function's own bounds are unknown. */
int closure_open(struct closure *closure, struct space *space, struct code_address function);
/* The same without tail calls, which become gaps: only code that no other function runs. */
int closure_open_own(struct closure *closure, struct code_address function);
void closure_close(struct closure *closure);

/* False for bytes that only decode as an instruction, and may be data. */
static inline bool closure_is_code(const struct closure_part *part, const struct instruction *insn)
{
    return part->disassembly.sound || insn->reached;
}

/* True for a return instruction that goes back to the caller. */
bool closure_returns_at(const struct closure_part *part, const struct instruction *insn);
