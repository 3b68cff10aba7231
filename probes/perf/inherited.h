/*
 * Perf events on every thread of some processes. The threads and processes that those start later
 * inherit them. An inherited event must be bound to a CPU, so a thread has one for each ring.
 */
#pragma once

#include "compat/proc/process.h"
#include "compat/util/table.h"
#include "probes/perf/rings.h"

#define INHERITED_MAX_KINDS 2

/* Set the fields before the gap; the rest starts zeroed. */
struct inherited_events {
    const struct rings *rings;
    struct perf_event_attr kinds[INHERITED_MAX_KINDS];
    size_t kind_count;
    /* Each CPU as a whole may be watched instead, if the threads would take too many descriptors.
     */
    bool may_widen;
    int program_fd; /* a BPF program to run before each sample, or 0. It is taken over. */

    struct opened_event *opened;
    size_t opened_count, prune_at;
    uint64_t pruned_count;
    struct table processes; /* pid -> struct covered */
};

/*
 * NULL is the whole host. Repeats do no harm. A thread that starts meanwhile may end up with two
 * sets of events, which the ids in their samples tell apart.
 */
int inherited_add(struct inherited_events *events, struct process *process);
/* True if this pid was given to inherited_add(); -1 stands for the whole host. */
bool inherited_covers(const struct inherited_events *events, pid_t pid);
/* What the events of the first kind have counted. It interrupts the CPUs that they run on. */
uint64_t inherited_count(const struct inherited_events *events);
void inherited_stop(struct inherited_events *events);
void inherited_close(struct inherited_events *events);
