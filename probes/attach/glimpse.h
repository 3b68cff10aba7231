/*
 * Probes that are too dear to keep, and are put into a process for a moment now and then.
 *
 * What matters is that the breakpoint leaves at once. Closing a perf event that holds a program can
 * first wait for RCU, so without BPF links a tracefs probe stays, held by an event on oldtrace
 * itself, and only a bare event on the target comes and goes.
 */
#pragma once

#include "probes/attach/probe_set.h"
#include "probes/bpf/maps.h"

struct glimpse;

struct glimpse_result {
    uint64_t ended_ns;
    uint64_t cost_ns; /* about how long it held the target up */
    int error;        /* an errno, if the probes could not be put in */
};

/* How many probes one may have on this host; 0 if none can be taken. */
size_t glimpse_most_probes(void);
/* The expected_attach_type to load the programs with. */
uint32_t glimpse_attach_type(void);

/* Takes over the probe's program, even on failure. *glimpse starts as NULL. process may be NULL. */
int glimpse_add(struct glimpse **glimpse, struct process *process, const struct probe *probe);
void glimpse_close(struct glimpse *glimpse);

/*
 * Takes a glimpse in a thread of its own, since the kernel makes it wait. One runs at a time.
 * Unless cue is NULL, it first waits a little for that sum to grow, on any CPU.
 */
int glimpse_start(struct glimpse *glimpse, struct process *process, const struct maps *maps,
                  const struct total_key *cue);
/* False while one runs. Otherwise gives the result of the last. */
bool glimpse_over(struct glimpse_result *result);
