/* What the parts of `oldtrace doctor` find. Each finding is printed as it is made. */
#pragma once

#include "compat/proc/process.h"
#include "compat/util/buffer.h"
#include "compat/util/error.h"

enum verdict {
    VERDICT_OK,
    VERDICT_LIMITED,
    VERDICT_NO,
};

struct doctor {
    bool json;
    size_t text_width;
    const char *warning; /* the first since the last finding */
    struct buffer out;
};

/* Between these two, warnings become a part of the next finding. */
void doctor_begin(struct doctor *doctor, bool json);
void doctor_end(struct doctor *doctor, bool passed);

void doctor_find(struct doctor *doctor, const char *name, enum verdict verdict, const char *format,
                 ...) PRINTF_LIKE(4);
/* VERDICT_NO with error_text() if err is negative; otherwise text, limited by any warning since
 * the last finding. */
void doctor_conclude(struct doctor *doctor, const char *name, int err, const char *text);

void doctor_examine_host(struct doctor *doctor);
void doctor_examine_process(struct doctor *doctor, struct process *process);
/* Probes a child of its own. On success, *text says what was shown to work. */
int doctor_self_test(const char **text);
