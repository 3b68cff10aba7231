#include "core/modes/glimpses.h"

#include <math.h>
#include <stdlib.h>

#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/text.h"
#include "probes/attach/glimpse.h"

/* The shares of the time that glimpses may take from the target, and collecting from oldtrace. */
#define TARGET_SHARE 0.01
#define OWN_SHARE 0.01
/* The longer a trace, the less each glimpse adds, so each pause is stretched more than the last. */
#define STRETCH_STEP 1.125
#define MOST_STRETCH 8
/* A pause is counted in the time that the target runs, but lasts at most so many times as long. */
#define MOST_IDLE_STRETCH 4
/* A program that has given fewer samples since the last glimpse is left in peace. */
#define LEAST_SAMPLES 64
/* A stack that so many glimpses have waited for is too rare to show in one. */
#define MOST_TRIES 3
/* In percent. That limit is checked over half a second, into which two glimpses can fall. */
#define LEAST_MAX_OVERHEAD 3

bool glimpses_affordable(const struct run_config *config)
{
    return config->max_overhead <= 0 || config->max_overhead >= LEAST_MAX_OVERHEAD;
}

static struct deployment *deployment_of(const struct tracer *tracer, const struct target *target)
{
    struct deployment *deployment = target->deployment ? target->deployment : tracer->shared;
    bool usable = target->state == TARGET_TRACED && target->process && !target->died_ns;

    return usable && deployment && deployment_has_glimpses(deployment) ? deployment : NULL;
}

/* The one that has run longest since it was last glimpsed, if that is more than longest_ns. */
static struct target *choose(const struct tracer *tracer, uint64_t longest_ns)
{
    struct target *chosen = NULL;

    for (struct target *target = tracer->roster.first; target; target = target->next) {
        uint64_t cpu_ns = deployment_of(tracer, target) ? target_cpu_ns(target) : 0;

        if (!target->glimpsed_cpu_ns)
            target->glimpsed_cpu_ns = target->cpu_ns;
        if (cpu_ns > target->glimpsed_cpu_ns + longest_ns) {
            longest_ns = cpu_ns - target->glimpsed_cpu_ns;
            chosen = target;
        }
    }
    return chosen;
}

static void give_up(struct tracer *tracer, struct glimpses *glimpses, const char *cause)
{
    log_warning("cannot see the order of allocations (%s), so sites that take turns at one size "
                "can be credited unevenly; -s N avoids that",
                cause);
    glimpses->given_up = true;
    tracer->status.estimate =
        text_format("%s. The glimpses failed (%s)", tracer->status.estimate, cause);
}

void glimpses_suggest(struct glimpses *glimpses, const struct total_key *key, double objects)
{
    if (objects <= glimpses->cue_objects)
        return;

    const unsigned *tries = table_get(&glimpses->tries, key->parts, sizeof(key->parts));
    if (!tries || *tries < MOST_TRIES) {
        glimpses->cue = *key;
        glimpses->cue_objects = objects;
    }
}

/* NULL if there is none for this target. */
static const struct total_key *take_cue(struct tracer *tracer, struct glimpses *glimpses,
                                        const struct target *target)
{
    const struct total_key *cue = &glimpses->cue;

    if (!roster_by_tgid(&tracer->roster, cue->tgid))
        glimpses->cue_objects = 0;
    if (!glimpses->cue_objects || cue->tgid != target->tgid)
        return NULL;

    unsigned *tries = table_put(&glimpses->tries, cue->parts, sizeof(cue->parts), sizeof(*tries));
    if (tries)
        ++*tries;
    log_verbose("the next glimpse waits for a stack that has made about %.0f objects unseen",
                glimpses->cue_objects);
    glimpses->cue_objects = 0;
    return cue;
}

static void begin(struct tracer *tracer, struct glimpses *glimpses)
{
    bool overdue = clock_now_ns() - glimpses->ended_ns >= MOST_IDLE_STRETCH * glimpses->pause_ns;
    struct target *target = choose(tracer, overdue ? 0 : glimpses->pause_ns);
    uint64_t counters[COUNTER_COUNT];

    if (!target)
        return;
    maps_counters(tracer->maps, counters);
    if (counters[COUNTER_SUMMED] - glimpses->summed < LEAST_SAMPLES)
        return;
    glimpses->summed = counters[COUNTER_SUMMED];
    target->glimpsed_cpu_ns = target_cpu_ns(target);
    glimpses->received = events_received(tracer->events);
    if (deployment_glimpse(deployment_of(tracer, target), target->process,
                           take_cue(tracer, glimpses, target)) == 0)
        glimpses->pid = target->pid;
    else if (process_alive(target->process))
        give_up(tracer, glimpses, error_text());
}

static int conclude(struct tracer *tracer, struct glimpses *glimpses,
                    const struct glimpse_result *result, glimpses_fn collect)
{
    uint64_t seen = events_received(tracer->events) - glimpses->received;
    uint64_t before_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    struct target *target = roster_by_pid(&tracer->roster, glimpses->pid);
    int err = target && seen ? collect(tracer, target) : 0;
    double own_ns = (double)(clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns);
    double pause_ns = fmax((double)result->cost_ns / TARGET_SHARE, own_ns / OWN_SHARE);

    pause_ns *= fmin(pow(STRETCH_STEP, glimpses->fruitful), MOST_STRETCH);
    glimpses->fruitful += seen > 0;
    /* The pauses vary, so that glimpses cannot fall into step with the program. */
    glimpses->pause_ns = (uint64_t)(pause_ns * (0.5 + drand48()));
    glimpses->ended_ns = result->ended_ns;
    if (result->error && result->error != ESRCH)
        give_up(tracer, glimpses, strerror(result->error));
    else
        log_verbose("a glimpse of process %d saw %llu allocations, and cost it about %.1f ms",
                    glimpses->pid, (unsigned long long)seen, (double)result->cost_ns / NS_PER_MS);
    glimpses->pid = 0;
    return err;
}

int glimpses_tend(struct tracer *tracer, struct glimpses *glimpses, glimpses_fn collect)
{
    struct glimpse_result result;

    if (glimpses->pid) {
        bool arrived = glimpse_over(&result) && tracer->drained_ns >= result.ended_ns;

        return arrived ? conclude(tracer, glimpses, &result, collect) : 0;
    }
    if (!glimpses->given_up && clock_now_ns() - glimpses->ended_ns >= glimpses->pause_ns)
        begin(tracer, glimpses);
    return 0;
}

void glimpses_clear(struct glimpses *glimpses)
{
    table_clear(&glimpses->tries);
}
