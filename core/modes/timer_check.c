#include "core/modes/timer_check.h"

#include <stdlib.h>
#include <sys/param.h>

#include "compat/kernel/host.h"
#include "compat/util/clock.h"
#include "core/run/tracer.h"

#define FIRST_CHECKS_EVERY_NS (100 * NS_PER_MS)
#define MIN_MISSED_PERIODS 20
#define MAX_SEEN_PER_MISSED 3

static uint64_t cpu_time_ns(const struct targets *targets)
{
    uint64_t total_ns = 0;

    for (struct target *target = targets->processes.first; target; target = target->next)
        total_ns += target_cpu_ns(target);
    return total_ns;
}

/* Those that have ended included. */
static uint64_t count_threads(const struct targets *targets)
{
    uint64_t total = targets->ended_threads;

    for (struct target *target = targets->processes.first; target; target = target->next) {
        size_t count;
        pid_t *tids;

        if (target->process && !target->died_ns &&
            process_threads(target->process, &tids, &count) == 0) {
            total += count;
            free(tids);
        }
    }
    return total;
}

struct timer_check timer_check_start(struct tracer *tracer, uint64_t period_ns)
{
    return (struct timer_check){tracer, period_ns, cpu_time_ns(tracer_targets(tracer)), 0};
}

uint64_t timer_check_missed(struct timer_check *check, uint64_t samples)
{
    const struct targets *targets = tracer_targets(check->tracer);
    uint64_t now_ns = clock_now_ns();

    if (now_ns < check->next_ns || tracer_stop_ns(check->tracer))
        return 0;
    /* Reading every timer interrupts the target. */
    check->next_ns = now_ns + FIRST_CHECKS_EVERY_NS + (now_ns - tracer_start_ns(check->tracer)) / 2;
    uint64_t missed = events_unsampled_ns(tracer_events(check->tracer)) / check->period_ns;
    if (missed < MIN_MISSED_PERIODS)
        return 0;

    /* A timer misses less than a period. The rest is time in which a hypervisor had the CPU. */
    uint64_t timers = count_threads(targets) * host_cpu_limit();
    missed = MIN(missed, timers);
    /* Children inherit the timers even if they are not profiled. */
    if (!targets->selection.children && !targets->program.file) {
        uint64_t cpu_ns = cpu_time_ns(targets);
        uint64_t seen_ns = check->start_cpu_ns + samples * check->period_ns;

        missed = cpu_ns > seen_ns ? MIN(missed, (cpu_ns - seen_ns) / check->period_ns) : 0;
    }
    return missed >= MIN_MISSED_PERIODS && missed * MAX_SEEN_PER_MISSED >= samples ? missed : 0;
}
