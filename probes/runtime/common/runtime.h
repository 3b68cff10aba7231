/*
 * A runtime knows what to probe in one language's implementation, and what the hits mean. Each
 * lives in probes/runtime/LANGUAGE/, and probes/runtime/runtimes.c lists them.
 *
 * It works with three lifetimes. detect() recognises a file. What it learns about that file can be
 * kept with elf_file_data(). What it learns about one process goes into struct tracee.
 */
#pragma once

#include "probes/runtime/common/estimator.h"

/* One process, as its runtime's operations see it. */
struct tracee {
    struct process *process;     /* NULL if one plan serves every process that runs a file */
    struct space *space;         /* NULL then too */
    struct module module;        /* the file that holds the runtime */
    void *state;                 /* the runtime's own, until release() */
    struct estimator *estimator; /* from new_estimator(), while allocations are traced */
};

enum pause_kind {
    PAUSE_GC,
    PAUSE_OTHER, /* a stop of the whole program that is not for garbage collection */
};

/*
 * A row to show, a pause to count in the summary, or both. If one pause is shown as several rows,
 * exactly one of them is counted.
 */
struct pause {
    enum pause_kind kind;
    uint64_t start_ns, duration_ns;
    const char *description; /* valid only during the call */
    bool shown, counted;
    bool all_pauses_only; /* shown only with --all-pauses */
    bool changes_nothing; /* a row for a memory pool that stayed as it was */
    const char *reason;   /* why the world was stopped, or NULL */
    uint64_t to_stop_ns;  /* with a reason: how long the threads took to stop */
};

struct pause_sink {
    void (*pause)(void *context, const struct pause *pause);
    void *context;
};

struct alloc_request {
    bool exact; /* every allocation must hit a probe; otherwise the cheapest estimate will do */
    bool live;  /* only what has not been freed is wanted */
};

/* How the sites of an allocation plan are to be run. */
struct alloc_method {
    bool estimated;      /* the sites see only some allocations, and the estimator scales them */
    bool sample_bytes;   /* the sites see every allocation, so BPF samples them unless exact */
    bool frame_pointers; /* frame pointers can be trusted at these sites */
    bool needs_hits;     /* BPF may not aggregate: the estimator needs each hit, or its strings */
    size_t stack_bytes;  /* how much stack to copy, if not the default */
    bool follows_blocks; /* the plan has SITE_ALLOC_RETURN and SITE_FREE sites */
    const char *counted; /* what the numbers are of, if not of all the program's objects */
    const char *how;     /* for the user, such as "at TLAB refills" */
};

enum activity {
    ACTIVITY_GC,
    ACTIVITY_CALLS,
    ACTIVITY_ALLOC,
};

/* Whether a process may copy its machine code to other memory, breakpoints and all. */
enum code_motion {
    CODE_STAYS,
    CODE_MAY_MOVE,         /* it is still in the part of its start-up that may do so */
    CODE_MAY_MOVE_IN_EXEC, /* it is past that, but a child that runs the same file may do so */
};

struct collector_time {
    uint64_t cpu_ns;
    uint64_t waiting_ns; /* an estimate of waits for a CPU, which was subtracted to give cpu_ns */
};

/* Records why --live cannot work in a runtime whose collector moves objects. */
int runtime_refuse_live(const struct tracee *tracee, const char *name);

/* An operation that a language lacks is NULL. */
struct runtime {
    const char *name;
    /* True if this file holds the runtime, whether or not it has probes. */
    bool (*detect)(const struct module *module);
    /* If a process has mapped this library and no runtime, it is about to load this one. */
    const char *launcher_library;
    /* Each program has its own copy of the runtime, so probes in its file see only that program. */
    bool linked_into_program;
    /* Only for a runtime that has an option to move its code to huge pages. */
    enum code_motion (*code_motion)(const struct tracee *tracee);

    /*
     * A plan that fails records the cause and a remedy. -EAGAIN means that the runtime has not
     * started far enough yet, and it is soon asked again. It is also asked again, with a new
     * tracee, whenever the process maps another file; only the new sites of that plan are used.
     */
    int (*plan_gc)(struct tracee *tracee, struct plan *plan);
    int (*plan_calls)(struct tracee *tracee, bool timed, struct plan *plan);
    int (*plan_alloc)(struct tracee *tracee, const struct alloc_request *request,
                      struct alloc_method *method, struct plan *plan);

    /* Fails if the process makes calls that plan_calls()'s sites miss. It is asked again and again.
     */
    int (*check_calls)(struct tracee *tracee);
    /* The interned name for the two words of a site whose frame is named_later; or NULL. */
    const char *(*name_method)(struct tracee *tracee, const uint64_t parts[2]);
    const char *top_level_name; /* of a script's own code, if that has no name in memory */

    /* Gets the hits of plan_gc()'s sites, in time order. */
    void (*decode_gc)(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink);
    /*
     * The CPU time that the collector has used, on all threads and in pauses or not, since some
     * fixed moment. False if it is not known, as when the process has exited.
     */
    bool (*gc_cpu_time)(struct tracee *tracee, struct collector_time *time);
    /* For the hits of plan_alloc()'s sites. NULL without memory. */
    struct estimator *(*new_estimator)(struct tracee *tracee);

    /* Why this USDT probe of the runtime cannot fire in this process, with the remedy; or NULL. */
    const char *(*explain_disabled_probe)(struct tracee *tracee, const char *provider_and_name);
    /* The likely reason for a run with no events, with its remedy; or NULL. */
    const char *(*explain_silence)(struct tracee *tracee, enum activity activity);
    void (*release)(struct tracee *tracee);
};
