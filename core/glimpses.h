/* When to take a glimpse (probes/glimpse.h), and of which target. */
#pragma once

#include "core/tracer.h"

/* Starts zeroed. */
struct glimpses {
    bool under_way, given_up;
    uint64_t due_ns;
    uint64_t summed; /* COUNTER_SUMMED when the last one began */
};

/* Starts one if it is due, and has the tool collect its sums when one's records have all come. */
int glimpses_tend(struct tracer *tracer, struct glimpses *glimpses);
