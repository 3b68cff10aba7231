/* Where the probe for a function's entry goes, and where the arguments are by then. */
#pragma once

#include "probes/plan/linkage.h"
#include "probes/plan/plan.h"
#include "symbolize/x86/disassembly.h"

#define PLACEMENT_ARGUMENTS 6

/* The ABI's order, which kernel functions share. */
extern const enum cpu_register placement_c_arguments[PLACEMENT_ARGUMENTS];

struct placement_needs {
    unsigned arguments; /* a bit for each one that must be present */
    bool entry_stack;   /* sp must still point at the return address, as a uretprobe presumes */
};

struct placement {
    struct site site; /* all but its action and label */
    bool loops;       /* the function jumps back to the site, so one call can hit it many times */
};

/* name is for messages. -ENOTSUP if no instruction can take the probe. */
int placement_find(struct code_address function, const char *name, struct placement_needs needs,
                   struct placement *placement);

/* Adds a copy of the site. */
int placement_append(struct plan *plan, const struct site *site);

/* Whether a probe on this instruction costs a single step on this kernel. */
bool placement_single_steps(const struct x86_instruction *instruction);
