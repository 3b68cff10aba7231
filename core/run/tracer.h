/* One tracing run, as a subcommand's mode sees it. */
#pragma once

#include "core/run/losses.h"
#include "core/run/run.h"
#include "core/targets/targets.h"
#include "probes/perf/events.h"

struct tracer;

/* An operation that a mode has no use for is NULL. Each gets planner.state. */
struct mode {
    struct planner planner;
    enum activity activity;
    struct tracer *tracer; /* set by tracer_run() */

    /* The mode's operations may still change these. */
    struct events_config rings; /* until tracing begins */
    int fd;                     /* readable when poll() is due; 0: none */
    const char *estimate;       /* how the numbers are estimated, or NULL if they are exact */
    const char *counted;        /* as in struct run_status */
    const char *silence;        /* why there may be no events, if the runtime does not know */
    bool knows_silence;         /* that reason comes before the runtime's */
    const char *after_silence;  /* what to add to either reason, or NULL */
    uint64_t unwanted_events;   /* that BPF has aggregated, and the mode leaves out */
    bool is_urgent;             /* its records lead into memory that may soon be gone */

    /* The rings are open, and tracing is about to begin. */
    int (*begin)(void *state);
    int (*record)(void *state, struct target *target, const struct deployed_site *site,
                  const struct event *event);
    /* A timer's sample, for a mode that sets rings.timer_period_ns and has no plan(). */
    int (*sample)(void *state, struct target *target, const struct event *event);
    /* Before and after each batch of records. */
    int (*poll)(void *state);
    int (*drained)(void *state);
    int (*report)(void *state, enum report_kind kind);
};

/* Runs until tracing ends, and removes every probe. */
int tracer_run(const struct run_config *config, struct mode *mode,
               const struct run_observer *observer);

struct targets *tracer_targets(struct tracer *tracer);
struct maps *tracer_maps(const struct tracer *tracer);
struct events *tracer_events(const struct tracer *tracer);
struct losses *tracer_losses(struct tracer *tracer);
/* When tracing began, and when it ended. Each is 0 until then. */
uint64_t tracer_start_ns(const struct tracer *tracer);
uint64_t tracer_stop_ns(const struct tracer *tracer);

/* Counts an event whose callback returned result. Returns what is left of result to act on. */
int tracer_delivered(struct tracer *tracer, int result);
/* Counts events that had no callback. */
void tracer_count_events(struct tracer *tracer, uint64_t count);
/* Counts a hit of a tracepoint that perf recorded with no BPF program. */
void tracer_count_perf_hit(struct tracer *tracer);
/* A program's hit_record, as a runtime takes it. */
struct hit tracer_hit(struct tracer *tracer, const struct site *site, const struct event *event);
