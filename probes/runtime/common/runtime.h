/* One table of operations for each language. An operation that a language lacks is NULL. */
#pragma once

#include "probes/plan/plan.h"

/* One process, as its runtime's operations see it. */
struct tracee {
    struct process *process; /* NULL with --exe, where one plan serves every process */
    struct space *space;     /* NULL with --exe */
    struct module module;    /* the file that holds the runtime */
    void *state;             /* the runtime's own, until release() */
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
    size_t most_glimpse_sites;
};

/* How the sites of an allocation plan are to be run. */
struct alloc_method {
    bool estimated;      /* the sites see only some allocations, and decode_alloc() weighs them */
    bool sample_bytes;   /* the sites see every one: sample by bytes in BPF, unless exact */
    bool frame_pointers; /* frame pointers can be trusted at these sites */
    bool needs_hits;     /* decode_alloc() needs each hit, so BPF may never sum them */
    size_t stack_bytes;  /* how much stack to copy, if not the default */
    const char *how;     /* for the user: "at TLAB refills" */
};

/* Hits of one SITE_ALLOC site that have one stack, class and ALLOC_KIND. */
struct allocation {
    const struct site *site;
    uint64_t kind;
    double extra;
    double objects, bytes;  /* the number of hits and the sum of their sizes, until decoded */
    const char *class_name; /* interned: texts[0], or NULL; becomes the stack's root */
    struct stack *stack;
    const struct hit *hit; /* the one hit, if it came alone; NULL if BPF summed them */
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

    /* A plan fails with a cause and remedy. It may warn at once of probes that will be silent. */
    int (*plan_gc)(struct tracee *tracee, struct plan *plan);
    int (*plan_calls)(struct tracee *tracee, bool timed, struct plan *plan);
    int (*plan_alloc)(struct tracee *tracee, const struct alloc_request *request,
                      struct alloc_method *method, struct plan *plan);

    /* Gets the hits of plan_gc()'s sites in time order. */
    void (*decode_gc)(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink);
    /*
     * For a plan with glimpses. note_glimpse() gets their allocations in order. Whenever BPF's sums
     * are read, pool_alloc() may take a part of each, and then share_alloc() gives it all back to
     * other stacks, until it returns false. Before a report, both go over all that is held again.
     * None of these is decoded yet. pool_alloc() returns about how many objects there are if a
     * glimpse should wait for their stack, and otherwise 0.
     */
    int (*note_glimpse)(struct tracee *tracee, pid_t tid, struct allocation *allocation);
    double (*pool_alloc)(struct tracee *tracee, struct allocation *allocation, bool again);
    bool (*share_alloc)(struct tracee *tracee, struct allocation *allocation);
    /*
     * Optional: for each report or interval, sees all of this process's allocations in it before
     * decode_alloc() sees the first. They are not decoded, and need no stack. With this operation,
     * no hit may be decoded as it arrives.
     */
    void (*survey_alloc)(struct tracee *tracee, const struct allocation *allocation);
    /*
     * Optional: weighs and names. The process may be gone by now. An allocation that it leaves with
     * no objects is dropped.
     */
    void (*decode_alloc)(struct tracee *tracee, struct allocation *allocation);
    /* Optional: before a report, gives what decode_alloc() has held back, until it returns false.
     */
    bool (*settle_alloc)(struct tracee *tracee, struct allocation *allocation);
    /* Optional: true while decode_alloc() is likely to read what the process will not keep long. */
    bool (*alloc_is_urgent)(const struct tracee *tracee);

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
