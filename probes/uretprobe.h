/*
 * Whether a function may be timed with a uretprobe. That replaces the return address, which kills
 * any program that then looks at it or returns in another order than it called.
 */
#pragma once

#include "compat/table.h"
#include "probes/body.h"

struct uretprobe_check {
    struct space *space;
    const char *objection; /* to any uretprobe in this process, or NULL */
    const char *openness;  /* why code that cannot be followed may be a danger here, or NULL */
    bool openness_known;
    struct table routines;
};

/* space is NULL when every process is traced. */
void uretprobe_check_open(struct uretprobe_check *check, struct space *space);
void uretprobe_check_close(struct uretprobe_check *check);

/* Each timed function is to be noted before any is asked about. */
int uretprobe_check_note(struct uretprobe_check *check, struct code_address function);
/* Why not, for -v; or NULL if it is safe. */
const char *uretprobe_objection(struct uretprobe_check *check, struct code_address function);
/*
 * The same for a function that has an objection, but whose returns cannot all be probed either. It
 * passes if nothing in the whole process throws, jumps out of calls or loads more code.
 */
const char *uretprobe_last_objection(struct uretprobe_check *check, struct code_address function,
                                     const struct body *body);
