/*
 * Whether a function may be timed with a uretprobe. That replaces the return address, which kills
 * any program that then looks at it or returns in another order than it called.
 */
#pragma once

#include "compat/util/table.h"
#include "probes/plan/x86_closure.h"
#include "probes/plan/hazards.h"

struct uretprobe_check {
    struct space *space;
    struct exposure exposure;
    struct table verdicts;
};

void uretprobe_check_close(struct uretprobe_check *check);

/* Each timed function is to be noted before any is asked about. */
int uretprobe_check_note(struct uretprobe_check *check, struct code_address function);
/* Why not, for -v; or NULL if it is safe. */
const char *uretprobe_objection(struct uretprobe_check *check, struct code_address function);
/*
 * The same for a function that has an objection, but whose returns cannot all be probed either. It
 * passes if nothing that it could reach is a danger, though deep recursion may then lose returns.
 */
const char *uretprobe_last_objection(struct uretprobe_check *check, struct code_address function,
                                     const struct closure *closure);
