/*
 * The probes that time a user function: one at its entry, and one on each return instruction of its
 * tail-call closure.
 *
 * A uretprobe is never used. It replaces the return address, which breaks a program that unwinds
 * through the call or switches stacks, and any process may load or exec code that does.
 */
#pragma once

#include "probes/plan/function_names.h"
#include "probes/plan/placement.h"
#include "probes/plan/x86_closure.h"

struct timing {
    struct plan *plan;
    struct space *space; /* NULL when every process is traced */
    unsigned arguments;  /* a bit for each one that is needed */
    struct table probed; /* the sites that functions may have in common; starts zeroed */
};

/* -ENOTSUP, with no site added, if the function's returns cannot be found. */
int timing_plan(struct timing *timing, const struct function *function);
void timing_close(struct timing *timing);

/* The probe on a return instruction of a part, with all but its action and label. */
struct site timing_return_site(const struct closure_part *part, const struct instruction *insn);
/* The same on a jump that leaves a part, where there is no result yet. */
struct site timing_jump_site(const struct closure_gap *jump);
