#include "core/run/status.h"

#include <stdlib.h>

#include "compat/util/clock.h"
#include "compat/util/text.h"

static uint64_t excess(uint64_t more, uint64_t less)
{
    return more > less ? more - less : 0;
}

static const char *explain_silence(struct tracer *tracer)
{
    for (struct target *target = tracer->targets.processes.first;
         target && !tracer->mode->knows_silence; target = target->next) {
        const struct runtime *runtime = target->runtime;
        const char *reason = runtime && runtime->explain_silence
                                 ? runtime->explain_silence(target->tracee, tracer->mode->activity)
                                 : NULL;

        if (reason)
            return reason;
    }
    if (tracer->targets.program.file && !tracer->targets.traced_count)
        return "no process ran the program and allocated meanwhile; start it, or check --exe";
    return tracer->mode->silence;
}

/* The master of a worker pool is the process that people find first, and it does nothing. */
static const char *mention_children(struct tracer *tracer, const char *reason)
{
    size_t total = 0;

    for (struct target *target = tracer->targets.processes.first; target; target = target->next) {
        pid_t *pids;
        size_t count;

        if (tracer->config->children || tracer->targets.takes_all || tracer->targets.program.file ||
            !target->process || target->died_ns || process_children(target->process, &pids, &count))
            continue;
        total += count;
        free(pids);
    }
    if (!reason || !total)
        return reason;
    return text_format("%s. If the work is done in its %zu child process%s, add --children", reason,
                       total, total == 1 ? "" : "es");
}

static void read_counters(const struct tracer *tracer, uint64_t counters[COUNTER_COUNT])
{
    maps_counters(tracer->maps, counters);
    counters[COUNTER_TRAPLESS_HITS] += tracer->perf_hits;
}

void status_refresh(struct tracer *tracer, bool final)
{
    const struct targets *targets = &tracer->targets;
    struct run_status *status = &tracer->status;
    uint64_t *lost = tracer->losses.counts, counters[COUNTER_COUNT];

    read_counters(tracer, counters);
    /* A dry run has no rings. */
    uint64_t missing =
        tracer->events ? excess(counters[COUNTER_SENT], events_received(tracer->events)) : 0;
    uint64_t dropped = tracer->events ? events_dropped(tracer->events) : 0;

    lost[LOSS_RING_OVERFLOW] =
        (final || missing < dropped ? missing : dropped) + tracer->losses.lost_elsewhere;
    lost[LOSS_MAP_FULL] = counters[COUNTER_MAP_FULL];
    lost[LOSS_UNTIMED] = counters[COUNTER_UNTIMED];
    lost[LOSS_UNNAMED] = counters[COUNTER_UNNAMED];
    lost[LOSS_TOO_MANY_NAMES] = text_refused_names();
    lost[LOSS_UNATTRIBUTED] = counters[COUNTER_STACKLESS] + tracer->losses.unattributed_blocks;
    lost[LOSS_UNTRACKED] = counters[COUNTER_UNTRACKED];
    lost[LOSS_UNREADABLE] = counters[COUNTER_UNREADABLE] + tracer->losses.undecoded;
    lost[LOSS_TRUNCATED_NAMES] = counters[COUNTER_STRING_TRUNCATED];
    if (tracer->mode->planner.settings.timed || tracer->mode->planner.settings.slow) {
        uint64_t ended = counters[COUNTER_LEFT] + counters[COUNTER_ABANDONED];

        lost[LOSS_TAIL_JUMPS] = counters[COUNTER_ABANDONED];
        lost[LOSS_UNRETURNED] =
            final ? excess(counters[COUNTER_ENTERED], ended + tracer->losses.still_running) : 0;
    }
    lost[LOSS_LATE_PROCESSES] = targets->missed.late_processes;
    lost[LOSS_LATE_LIBRARIES] = targets->missed.late_libraries;
    lost[LOSS_UNTRACED_PROCESSES] = targets->missed.untraced_processes;
    lost[LOSS_PROBE_GAPS] = targets->missed.probe_gaps;
    lost[LOSS_SAMPLER_GAPS] = targets->missed.sampler_gaps;
    losses_publish(&tracer->losses, status);

    status->pid = targets->first_pid;
    status->process_count = targets->traced_count;
    status->language = targets->runtime ? targets->runtime->name : NULL;
    status->counted = tracer->mode->counted;
    status->estimate = tracer->mode->estimate;
    status->overhead_is_least = tracer->mode->sample;
    status->elapsed_ns = (final ? tracer->stop_ns : clock_now_ns()) - status->start_ns;
    status->events =
        tracer->delivered + excess(counters[COUNTER_AGGREGATED], tracer->mode->unwanted_events);
    status->probe_hits =
        counters[COUNTER_HITS] + counters[COUNTER_STEPPED_HITS] + counters[COUNTER_TRAPLESS_HITS];
    if (final && !status->events && !status->lost_events)
        status->silence = text_format("%s%s", mention_children(tracer, explain_silence(tracer)),
                                      tracer->mode->after_silence ?: "");
}

double status_refresh_overhead(struct tracer *tracer)
{
    uint64_t counters[COUNTER_COUNT];

    read_counters(tracer, counters);
    /* A timer's sample copies a stack as a record does. */
    if (tracer->mode->sample)
        counters[COUNTER_SENT] = tracer->perf_hits;
    double percent = overhead_update(&tracer->overhead, &tracer->targets, counters);
    tracer->status.overhead_percent = overhead_percent(&tracer->overhead);
    return percent;
}

void status_conclude(struct tracer *tracer)
{
    status_refresh_overhead(tracer);
    if (tracer->targets.shared)
        tracer->losses.counts[LOSS_KERNEL_MISSED] =
            probe_set_missed(tracer->targets.shared->probes);
}
