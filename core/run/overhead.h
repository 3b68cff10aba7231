/*
 * Estimates what the probes cost the targets: hits times the cost of a hit, as a share of the
 * targets' time on a CPU, or of the time that a CPU was theirs to use if that is longer.
 */
#pragma once

#include "bpfobj/record.h"
#include "core/targets/targets.h"
#include "probes/attach/trap_cost.h"

/* Starts zeroed. */
struct overhead {
    struct trap_cost trap;
    bool measured;
    size_t stack_bytes; /* copied with each record */
    uint64_t counters[COUNTER_COUNT];
    uint64_t inherited_events, updated_ns;
    double cost_ns, time_ns; /* since the start */
};

void overhead_start(struct overhead *overhead, const struct process_table *processes,
                    size_t stack_bytes);
/* Returns the percentage since the last update. counters are those of BPF, since the start. */
double overhead_update(struct overhead *overhead, const struct targets *targets,
                       const uint64_t counters[COUNTER_COUNT]);
double overhead_percent(const struct overhead *overhead);
void overhead_close(struct overhead *overhead);
