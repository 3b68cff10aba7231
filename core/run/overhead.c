#include "core/run/overhead.h"

#include <math.h>

#include "compat/util/clock.h"
#include "compat/util/error.h"

/* Typical of a virtual machine. They serve until the hits are too many for that to be enough. */
#define TYPICAL_EMULATED_NS 1000
#define TYPICAL_STEPPED_NS 12000
#define MEASURE_ABOVE_SHARE 0.001
/* As shares of an emulated trap: a BPF program's work, and the way into it without a trap. */
#define PROGRAM_SHARE 0.2
#define TRAPLESS_SHARE 0.1
#define RECORD_NS 200
#define STACK_BYTES_PER_NS 16
/* To copy one perf event into a new thread, and to free it at the thread's exit. */
#define INHERITED_EVENT_NS 10000
/* Below this share of the targets' CPU time, the cost does not justify a read for each thread. */
#define CONTENTION_ABOVE_SHARE 0.01

/* The time that the targets have spent on a CPU since the last call. */
static uint64_t read_cpu_time(const struct process_table *processes)
{
    uint64_t gained_ns = 0;

    for (struct target *target = processes->first; target; target = target->next) {
        uint64_t cpu_ns = target->counted ? target_cpu_ns(target) : 0;

        if (!cpu_ns)
            continue;
        if (target->cpu_ns && cpu_ns > target->cpu_ns)
            gained_ns += cpu_ns - target->cpu_ns;
        target->cpu_ns = cpu_ns;
    }
    return gained_ns;
}

/* How long the targets have waited for a CPU since the last call, for each unit of time on one. */
static double read_contention(const struct process_table *processes)
{
    double running_ns = 0, queued_ns = 0;

    for (struct target *target = processes->first; target; target = target->next) {
        struct schedule_times before = target->scheduled;

        if (!target->counted || !target->process)
            continue;
        target->scheduled = process_schedule_times(target->process);
        /* A thread that exits takes its times out of the sums. */
        if (target->scheduled.running_ns > before.running_ns &&
            target->scheduled.queued_ns >= before.queued_ns) {
            running_ns += (double)(target->scheduled.running_ns - before.running_ns);
            queued_ns += (double)(target->scheduled.queued_ns - before.queued_ns);
        }
    }
    return running_ns > 0 ? queued_ns / running_ns : 0;
}

void overhead_start(struct overhead *overhead, const struct process_table *processes,
                    size_t stack_bytes)
{
    overhead->trap.emulated_ns = TYPICAL_EMULATED_NS;
    overhead->trap.stepped_ns = TYPICAL_STEPPED_NS;
    overhead->stack_bytes = stack_bytes;
    overhead->updated_ns = clock_now_ns();
    read_cpu_time(processes);
    read_contention(processes);
}

static double cost_since_update(const struct overhead *overhead, const uint64_t *counters)
{
    const struct trap_cost *trap = &overhead->trap;
    double program_ns = trap->emulated_ns * PROGRAM_SHARE, cost_ns = 0;
    const double each_ns[COUNTER_COUNT] = {
        [COUNTER_HITS] = trap->emulated_ns + program_ns,
        [COUNTER_STEPPED_HITS] = trap->stepped_ns + program_ns,
        [COUNTER_TRAPLESS_HITS] = trap->emulated_ns * TRAPLESS_SHARE + program_ns,
        [COUNTER_SENT] = RECORD_NS + (double)overhead->stack_bytes / STACK_BYTES_PER_NS,
    };

    for (int i = 0; i < COUNTER_COUNT; i++)
        cost_ns += each_ns[i] * (double)(counters[i] - overhead->counters[i]);
    return cost_ns;
}

static void measure(struct overhead *overhead)
{
    overhead->measured = true;
    if (trap_cost_measure(&overhead->trap))
        log_verbose("cannot time a probe, so typical costs are assumed: %s", error_text());
    else
        log_verbose("a hit costs %.0f ns, or %.0f ns with a single step",
                    overhead->trap.emulated_ns, overhead->trap.stepped_ns);
}

double overhead_update(struct overhead *overhead, const struct targets *targets,
                       const uint64_t counters[COUNTER_COUNT])
{
    uint64_t now_ns = clock_now_ns();
    double cpu_ns = (double)read_cpu_time(&targets->processes);
    double elapsed_ns = (double)(now_ns - overhead->updated_ns);

    if (!overhead->measured &&
        cost_since_update(overhead, counters) >
            fmax(fmax(cpu_ns, elapsed_ns), NS_PER_SECOND) * MEASURE_ABOVE_SHARE)
        measure(overhead);

    double cost_ns =
        cost_since_update(overhead, counters) +
        (double)(targets->inherited_events - overhead->inherited_events) * INHERITED_EVENT_NS;
    /* On a shared CPU, the targets could have had only a part of the elapsed time. */
    if (cpu_ns < elapsed_ns && cost_ns > cpu_ns * CONTENTION_ABOVE_SHARE)
        elapsed_ns /= 1 + read_contention(&targets->processes);

    double time_ns = fmax(cpu_ns, elapsed_ns);
    cost_ns = fmin(cost_ns, time_ns);
    overhead->inherited_events = targets->inherited_events;
    memcpy(overhead->counters, counters, sizeof(overhead->counters));
    overhead->updated_ns = now_ns;
    overhead->cost_ns += cost_ns;
    overhead->time_ns += time_ns;
    return time_ns > 0 ? 100 * cost_ns / time_ns : 0;
}

double overhead_percent(const struct overhead *overhead)
{
    return overhead->time_ns > 0 ? 100 * overhead->cost_ns / overhead->time_ns : 0;
}

void overhead_close(struct overhead *overhead)
{
    trap_cost_close(&overhead->trap);
}
