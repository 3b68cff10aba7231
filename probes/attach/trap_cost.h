/* What a probe's trap costs on this host, timed on probes in oldtrace itself. */
#pragma once

#include "probes/attach/probe_set.h"

struct trap_cost {
    double emulated_ns, stepped_ns;
    /* Removing probes is slow, so these stay until trap_cost_close(). */
    struct process *self;
    struct probe_set *probes;
};

/* On failure the times are left as they were. */
int trap_cost_measure(struct trap_cost *cost);
void trap_cost_close(struct trap_cost *cost);
