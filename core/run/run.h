/* The options of a tracing run, and the status that it reports. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct run_config {
    const pid_t *pids;
    size_t pid_count;
    bool children;
    char *const *command; /* or NULL */
    const char *user;
    bool command_stdout_to_stderr;
    const char *exe;                   /* with no pids, command or exe, every process is traced */
    uint64_t duration_ns, interval_ns; /* 0: none */
    double max_overhead;               /* percent; 0: the default limit */
    size_t stack_bytes;                /* how much of a user stack to copy; 0: the default */
    bool dry_run;                      /* only plan, check and call live(): for the doctor */
    int output_fd;                     /* the run ends when its reader goes away; -1: none */
};

#define RUN_DEFAULT_STACK_BYTES (32 << 10)

static inline size_t run_stack_bytes(const struct run_config *config)
{
    return config->stack_bytes ? config->stack_bytes : RUN_DEFAULT_STACK_BYTES;
}

enum run_end {
    RUN_GOING,
    RUN_SIGNAL,
    RUN_DURATION,
    RUN_TARGET_EXIT,
    RUN_OUTPUT_CLOSED,
    RUN_OVERHEAD,
    RUN_FAILED,
};

/* Something that makes the results less than whole. */
struct run_loss {
    const char *key;  /* for JSON: "lost_events" */
    const char *text; /* to follow the count: "events were lost because ...; remedy" */
    uint64_t count;
};

struct run_status {
    pid_t pid;            /* the first target; 0 if there is none */
    size_t process_count; /* traced so far */
    const char *language; /* or NULL */
    uint64_t start_ns;    /* when tracing began, on the clock of every event */
    uint64_t start_wall_ns;
    uint64_t elapsed_ns;
    uint64_t events, lost_events;
    const struct run_loss *losses; /* every kind, those at 0 too */
    size_t loss_count;
    uint64_t probe_hits;
    size_t planned_sites;    /* in a dry run */
    bool overhead_is_least;  /* the estimate leaves out what timers cost at context switches */
    double overhead_percent; /* an estimate */
    double stopping_percent; /* with RUN_OVERHEAD: the same for the last half second */
    const char *estimate;    /* how the numbers were estimated, or NULL if they are exact */
    const char *counted;     /* what the numbers are of, if that is not obvious; or NULL */
    const char *silence;     /* with no events at the end: the likely reason and its remedy */
    enum run_end end;
    int end_signal; /* with RUN_SIGNAL */
    bool command_ended;
    int command_status; /* from wait(2) */
};

enum report_kind {
    REPORT_SO_FAR,   /* SIGUSR1 */
    REPORT_INTERVAL, /* what follows starts from nothing */
    REPORT_FINAL,
};

/*
 * A callback returns 0, or a negative errno that ends the run: quietly for -EPIPE, as a failure for
 * any other. For an event, -ENOBUFS instead has it counted as lost to a stalled reader. No callback
 * may block for long, since the probes stay in the target meanwhile.
 */
struct run_observer {
    void *context;
    /* Every probe is live. */
    int (*live)(void *context, const struct run_status *status);
    /* After each batch of events, and at least every 50 ms. */
    int (*tick)(void *context, const struct run_status *status);
    /* Everything up to now has been delivered. REPORT_FINAL comes once, if live() was called. */
    int (*report)(void *context, const struct run_status *status, enum report_kind kind);
};
