#include "core/glimpses.h"

#include <math.h>
#include <stdlib.h>

#include "compat/clock.h"
#include "compat/error.h"
#include "probes/glimpse.h"

/* The shares of the time that glimpses may take from the target, and collecting from oldtrace. */
#define TARGET_SHARE 0.01
#define OWN_SHARE 0.02
/* A program that has given fewer samples since the last glimpse is left in peace. */
#define LEAST_SAMPLES 64

static struct deployment *deployment_of(const struct tracer *tracer, const struct target *target)
{
    struct deployment *deployment = target->deployment ? target->deployment : tracer->shared;
    bool usable = target->state == TARGET_TRACED && target->process && !target->died_ns;

    return usable && deployment && deployment_has_glimpses(deployment) ? deployment : NULL;
}

/* The one with the most samples that no glimpse has followed. */
static struct target *choose(const struct tracer *tracer)
{
    struct target *chosen = NULL;

    for (struct target *target = tracer->roster.first; target; target = target->next) {
        if (deployment_of(tracer, target) && (!chosen || target->unglimpsed > chosen->unglimpsed))
            chosen = target;
    }
    return chosen;
}

static void give_up(struct glimpses *glimpses, const char *cause)
{
    log_warning("cannot see the order of allocations (%s), so sites that take turns at one size "
                "can be credited unevenly; -s N avoids that",
                cause);
    glimpses->given_up = true;
}

static void begin(struct tracer *tracer, struct glimpses *glimpses)
{
    struct target *target = choose(tracer);
    uint64_t counters[COUNTER_COUNT];

    if (!target)
        return;
    maps_counters(tracer->maps, counters);
    if (counters[COUNTER_SUMMED] - glimpses->summed < LEAST_SAMPLES)
        return;
    glimpses->summed = counters[COUNTER_SUMMED];
    target->unglimpsed = 0;
    if (deployment_glimpse(deployment_of(tracer, target), target->process) == 0)
        glimpses->under_way = true;
    else if (process_alive(target->process))
        give_up(glimpses, error_text());
}

static int conclude(struct tracer *tracer, struct glimpses *glimpses,
                    const struct glimpse_result *result)
{
    uint64_t before_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    int err = tracer_collect(tracer);
    double own_ns = (double)(clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns);
    double pause_ns = fmax((double)result->cost_ns / TARGET_SHARE, own_ns / OWN_SHARE);

    /* The pauses vary, so that glimpses cannot fall into step with the program. */
    glimpses->due_ns = result->ended_ns + (uint64_t)(pause_ns * (0.5 + drand48()));
    glimpses->under_way = false;
    if (result->error && result->error != ESRCH)
        give_up(glimpses, strerror(result->error));
    else
        log_verbose("a glimpse cost the target about %.1f ms", (double)result->cost_ns / NS_PER_MS);
    return err;
}

int glimpses_tend(struct tracer *tracer, struct glimpses *glimpses)
{
    struct glimpse_result result;

    if (glimpses->under_way) {
        bool arrived = glimpse_over(&result) && tracer->drained_ns >= result.ended_ns;

        return arrived ? conclude(tracer, glimpses, &result) : 0;
    }
    if (!glimpses->given_up && clock_now_ns() >= glimpses->due_ns)
        begin(tracer, glimpses);
    return 0;
}
