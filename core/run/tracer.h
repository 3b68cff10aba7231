/* The state of one tracing run, and what each of the four tools adds to it. For core/ only. */
#pragma once

#include "core/run/losses.h"
#include "core/run/overhead.h"
#include "core/run/run.h"
#include "core/targets/target.h"
#include "probes/attach/deployment.h"
#include "probes/perf/events.h"

struct tracer;

/* An operation that a tool has no use for is NULL. */
struct tool {
    void *state;
    enum activity activity;
    bool needs_runtime;
    const struct runtime *runtime; /* NULL: detect */
    bool takes_native;             /* native code stands in for a language that cannot serve */
    bool names_addresses;          /* so the mappings of every traced process are kept */
    struct program_settings settings;
    struct events_config rings; /* plan() may still change these */
    int fd;                     /* readable when poll() is due; 0: none */
    const char *silence;        /* why there may be no events, if the runtime does not know */

    /* runtime is NULL unless it is needed. For every process at once, tracee has no space. */
    int (*plan)(struct tracer *tracer, const struct runtime *runtime, struct tracee *tracee,
                struct plan *plan, struct program_settings *settings);
    /* A process to trace, whose probes may or may not be in place; NULL for the whole host. */
    int (*add)(struct tracer *tracer, struct process *process);
    int (*record)(struct tracer *tracer, struct target *target, const struct deployed_site *site,
                  const struct event *event);
    /* Before and after each batch of records. */
    int (*poll)(struct tracer *tracer);
    int (*drained)(struct tracer *tracer);
    /* Takes in what BPF has summed since the last time. */
    int (*collect)(struct tracer *tracer);
    /* Delivers what is held back for a process: before a report, an exec or its removal. */
    int (*flush)(struct tracer *tracer, struct target *target);
    int (*report)(struct tracer *tracer, enum report_kind kind);
};

struct tracer {
    const struct run_config *config;
    const struct run_observer *observer;
    struct tool *tool;
    struct run_status status;
    struct losses losses;
    struct overhead overhead;
    uint64_t delivered; /* events that did not come from BPF's sums */
    uint64_t perf_hits; /* of tracepoints that perf records with no BPF program */

    struct maps *maps;
    struct events *events;
    struct registry registry;
    struct table totals; /* MAP_AGGREGATES as it was last read */

    struct process_table processes;
    const struct runtime *runtime; /* of the first process that was traced */
    /* Probes that fire for the whole host: in the kernel, and in files when there is no target. */
    struct deployment *shared;
    bool takes_all;        /* whoever hits those is a target */
    struct module program; /* --exe, for which a process becomes a target when it runs this */
    struct table untracked;
    struct launch *launch;
    int signal_fd;

    uint64_t drained_ns; /* every event before this has been handled */
    uint64_t retired_ns;
    uint64_t stopped_ns; /* 0 until the programs are stopped */
    bool news_lost;      /* of forks, execs and mappings */
    bool live;
};

/* Runs until tracing ends, and removes every probe. */
int tracer_run(const struct run_config *config, struct tool *tool,
               const struct run_observer *observer);

/* Has the tool take in what BPF has summed. */
int tracer_collect(struct tracer *tracer);
/* Counts an event whose callback returned result. Returns what is left of result to act on. */
int tracer_delivered(struct tracer *tracer, int result);
/* A hit_record of a program, as a runtime takes it. */
struct hit tracer_hit(struct tracer *tracer, const struct site *site, const struct event *event);
