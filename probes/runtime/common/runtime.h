/* One table of operations for each language. An operation that a language lacks is NULL. */
#pragma once

#include "probes/runtime/common/estimator.h"

/* One process, as its runtime's operations see it. */
struct tracee {
    struct process *process;     /* NULL with --exe, where one plan serves every process */
    struct space *space;         /* NULL with --exe */
    struct module module;        /* the file that holds the runtime */
    void *state;                 /* the runtime's own, until release() */
    struct estimator *estimator; /* from new_estimator(), while allocations are traced */
};

enum pause_kind {
    PAUSE_GC,
    PAUSE_OTHER, /* a stop of the whole program that is not for GC */
};

/*
 * A row to show, a pause to count in the summary, or both. A pause that is shown as several rows is
 * counted by exactly one of them.
 */
struct pause {
    enum pause_kind kind;
    uint64_t start_ns, duration_ns;
    const char *description; /* valid during the call */
    bool shown, counted;
    bool all_pauses_only; /* shown only with --all-pauses */
    const char *reason;   /* for a stop of the world: why; otherwise NULL */
    uint64_t to_stop_ns;  /* and how long the threads took to stop */
};

struct pause_sink {
    void (*pause)(void *context, const struct pause *pause);
    void *context;
};

struct alloc_request {
    bool exact; /* every allocation must hit a probe; otherwise the cheapest estimate will do */
};

/* How the sites of an allocation plan are to be run. */
struct alloc_method {
    bool estimated;      /* the sites see only some allocations, and the estimator scales them */
    bool sample_bytes;   /* the sites see every one: sample by bytes in BPF, unless exact */
    bool frame_pointers; /* frame pointers can be trusted at these sites */
    bool needs_hits;     /* the estimator needs each hit, so BPF may not aggregate them */
    size_t stack_bytes;  /* how much stack to copy, if not the default */
    const char *how;     /* for the user: "at TLAB refills" */
};

enum activity {
    ACTIVITY_GC,
    ACTIVITY_CALLS,
    ACTIVITY_ALLOC,
};

struct runtime {
    const char *name;
    /* True if this file holds the runtime, whether or not it has probes. */
    bool (*detect)(const struct module *module);
    /* If a process has mapped this library and no runtime, it is about to load this one. */
    const char *launcher_library;
    /* Each program has its own copy of the runtime, so probes in its file see only that program. */
    bool linked_into_program;

    /* A plan fails with a cause and remedy. It may warn at once of probes that will be silent. */
    int (*plan_gc)(struct tracee *tracee, struct plan *plan);
    int (*plan_calls)(struct tracee *tracee, bool timed, struct plan *plan);
    int (*plan_alloc)(struct tracee *tracee, const struct alloc_request *request,
                      struct alloc_method *method, struct plan *plan);

    /* Gets the hits of plan_gc()'s sites in time order. */
    void (*decode_gc)(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink);
    /* Optional: for the hits of plan_alloc()'s sites. NULL without memory. */
    struct estimator *(*new_estimator)(struct tracee *tracee);

    /* Optional: the likely reason for no events, with its remedy, or NULL. */
    const char *(*explain_silence)(struct tracee *tracee, enum activity activity);
    void (*release)(struct tracee *tracee);
};

extern const struct runtime runtime_go, runtime_java, runtime_node, runtime_python, runtime_ruby,
    runtime_php, runtime_perl, runtime_tcl, runtime_native;

/* By the name that -l takes ("c" for native code), or NULL. */
const struct runtime *runtime_named(const char *name);

/*
 * Finds the module that holds *runtime, or, if *runtime is NULL, the first language that the space
 * has; native code is never found unasked. Fills in tracee. -ENOENT if there is none.
 */
int runtime_find(struct space *space, const struct runtime **runtime, struct tracee *tracee);
