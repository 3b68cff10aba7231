/*
 * The collector's CPU time. The runtime times it by the wall clock, which also runs while a thread
 * waits for a CPU, on a busy host or under a quota. The scheduler's statistics take that out.
 */
#include <stdlib.h>

#include "probes/runtime/go/go.h"

/*
 * Running time as a share of runnable time, since the last call. Threads are weighted by their
 * running time, because sysmon waits for a CPU as long as the others do, but hardly runs.
 */
static double running_share(struct go_state *state, struct process *process)
{
    double weighted = 0, total = 0;
    struct table fresh = {0};
    size_t count;
    pid_t *tids;

    if (!process || process_threads(process, &tids, &count))
        return 1;
    for (const pid_t *tid = tids; tid < tids + count; tid++) {
        const struct schedule_times *last = table_get(&state->schedules, tid, sizeof(*tid));
        struct schedule_times now = process_thread_times(process, *tid);
        struct schedule_times *kept = table_put(&fresh, tid, sizeof(*tid), sizeof(*kept));
        double running = (double)now.running_ns - (last ? (double)last->running_ns : 0);
        double queued = (double)now.queued_ns - (last ? (double)last->queued_ns : 0);

        if (running > 0 && queued >= 0) {
            weighted += running * running / (running + queued);
            total += running;
        }
        if (kept)
            *kept = now;
    }
    free(tids);
    table_clear(&state->schedules);
    state->schedules = fresh;
    return total ? weighted / total : 1;
}

bool go_gc_cpu_time(struct tracee *tracee, struct collector_time *time)
{
    struct go_state *state = tracee->state;

    for (size_t i = 0; i < state->count; i++)
        if (!state->copies[i].host->mark_times)
            return false;
    if (state->collector_wall_ns || !table_count(&state->schedules)) {
        double wall_ns = (double)state->collector_wall_ns;
        double share = running_share(state, tracee->process);

        state->collector.cpu_ns += (uint64_t)(wall_ns * share);
        state->collector.waiting_ns += (uint64_t)(wall_ns * (1 - share));
    }
    state->collector_wall_ns = 0;
    *time = state->collector;
    return true;
}
