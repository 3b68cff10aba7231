/*
 * All the code that can run between a call and its return without a further call: the function, its
 * cold parts, and whatever it jumps to instead of returning, in any module.
 */
#pragma once

#include "probes/plan/linkage.h"
#include "symbolize/x86/disassembly.h"

struct body_part {
    const struct module *module;
    struct routine routine;
};

/* A way out that cannot be followed, or a jump back to the function's entry. */
struct body_gap {
    const struct body_part *part;
    struct x86_instruction instruction; /* the last one that is sure to run on that way */
    int32_t sp;                         /* from the return address, or FRAME_UNKNOWN */
    const char *why;                    /* "a jump through a pointer" */
    bool conditional;                   /* the instruction is a branch's target, outside the body */
};

struct body {
    struct body_part *parts; /* the function itself first */
    size_t part_count;
    struct body_gap *gaps;
    size_t gap_count;
    struct body_gap *recursions; /* from other parts, or through the PLT */
    size_t recursion_count;
};

/* space may be NULL. -ENOENT, with no error text, if the function's own bounds are unknown. */
int body_open(struct body *body, struct space *space, struct code_address function);
/* The same without tail calls, which become gaps: only code that no other function runs. */
int body_open_own(struct body *body, struct code_address function);
void body_close(struct body *body);

/* False for bytes that only decode as an instruction, and may be data. */
static inline bool body_is_code(const struct body_part *part, const struct step *step)
{
    return part->routine.sound || step->reached;
}

/* True for a return instruction that goes back to the caller. */
bool body_returns_at(const struct body_part *part, const struct step *step);
