/* Puts together the script frames that BPF sends in chunks, and gives them to the stack that
 * follows. */
#pragma once

#include "probes/perf/event.h"
#include "symbolize/unwind/script_reader.h"

/* One for each ring. Starts zeroed. */
struct script_chunks {
    pid_t tid; /* whose frames wait for their stack, or 0 */
    struct script_capture capture;
};

/* Takes every event of the ring, in order. A chunk becomes EVENT_OTHER. */
void script_chunks_take(struct script_chunks *chunks, struct event *event);
