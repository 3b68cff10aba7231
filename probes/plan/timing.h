/* The probes that time a user function: one where it is entered, and one on each way back. */
#pragma once

#include "probes/plan/function_names.h"
#include "probes/plan/placement.h"
#include "probes/plan/uretprobe.h"

struct timing {
    struct plan *plan;
    struct space *space;
    const struct function_list *functions;
    unsigned arguments; /* a bit for each one that is needed */
    struct uretprobe_check check;
    struct table probed; /* the sites that functions may have in common */
};

/* space is NULL when every process is traced. */
struct timing timing_open(struct plan *plan, struct space *space,
                          const struct function_list *functions, unsigned arguments);
/* Looks into the process, and from then on uses a uretprobe wherever that is safe. */
int timing_allow_uretprobes(struct timing *timing, bool stacks);
void timing_close(struct timing *timing);

/* Plans one of the functions. -ENOTSUP, with no site added, if no way is safe. */
int timing_plan(struct timing *timing, const struct function *function);

/* The probe on a return instruction of a part, with all but its action and label. */
struct site timing_return_site(const struct closure_part *part, const struct instruction *insn);
/* The same on a jump that leaves a part, where there is no result yet. */
struct site timing_jump_site(const struct closure_gap *jump);
