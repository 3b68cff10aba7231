/*
 * The four ways to trace. Each runs until tracing ends, removes its probes, and returns 0 or a
 * negative errno. Callbacks get the observer's context. Names are interned.
 */
#pragma once

#include "core/report/histogram.h"
#include "core/run/run.h"
#include "probes/runtime/runtimes.h"

struct event_source {
    pid_t pid, tid;
    const char *comm; /* the process's name; for slow calls, the thread's */
};

struct gc_trace {
    const struct runtime *runtime; /* NULL: detect */
    int (*pause)(void *context, const struct event_source *source, const struct pause *pause);
    /* More CPU time of the targets, and the collector's part of it. Not every runtime tells. */
    void (*cpu_used)(void *context, uint64_t total_ns, struct collector_time collector);
};

int trace_gc(const struct run_config *config, const struct gc_trace *trace,
             const struct run_observer *observer);

/* One method, summed over all processes, since the last interval. */
struct call_total {
    const char *name;
    uint64_t calls, time_ns, self_ns;
    bool untimed;                    /* a single USDT probe, which has no time */
    const struct histogram *latency; /* NULL without histograms */
};

struct calls_trace {
    bool language;                 /* trace a language's methods */
    const struct runtime *runtime; /* NULL: detect */
    bool syscalls, timed, histograms;
    char *const *functions;
    size_t function_count;
    char *const *usdts; /* "PROVIDER:NAME" or "PROVIDER:BEGIN,END" */
    size_t usdt_count;
    char *const *methods; /* patterns; with none, all are shown */
    size_t method_count;
    /* Comes just before each report(). The callback may reorder the rows. */
    int (*table)(void *context, struct call_total *rows, size_t count);
};

int trace_calls(const struct run_config *config, const struct calls_trace *trace,
                const struct run_observer *observer);

#define SLOW_MAX_ARGUMENTS 6

enum argument_type {
    ARGUMENT_HEX,
    ARGUMENT_INT,
    ARGUMENT_UINT,
    ARGUMENT_STRING,
    ARGUMENT_SKIPPED,
};

struct argument_types {
    size_t count;
    enum argument_type types[SLOW_MAX_ARGUMENTS];
};

struct argument {
    enum argument_type type;
    uint64_t value;
    const char *text; /* of a string, valid during the callback; NULL if it could not be read */
    size_t length;
    bool is_cut; /* the string goes on */
};

struct slow_call {
    struct event_source source;
    const char *function;
    bool is_method;
    uint64_t start_ns, duration_ns;                /* of a running call: its age */
    uint64_t coroutine;                            /* its id, or 0 */
    struct argument arguments[SLOW_MAX_ARGUMENTS]; /* those that are not skipped */
    size_t argument_count;
    bool has_result;
    uint64_t result;
    uint64_t on_cpu_ns;
    const char *cpu_unknown;                       /* why on_cpu_ns cannot be had, or NULL */
    const struct stack *user_stack, *kernel_stack; /* or NULL */
};

struct slow_trace {
    char *const *functions;
    size_t function_count;
    char *const *methods; /* patterns */
    size_t method_count;
    char *const *spans; /* "PROVIDER:BEGIN,END" */
    size_t span_count;
    uint64_t threshold_ns;
    struct argument_types arguments;
    bool user_stacks, kernel_stacks, cpu;
    int (*returned)(void *context, const struct slow_call *call);
    /* Each call that is past the threshold and has not returned, just before each report(). */
    int (*running)(void *context, const struct slow_call *call);
};

int trace_slow(const struct run_config *config, const struct slow_trace *trace,
               const struct run_observer *observer);

enum unwind_mode {
    UNWIND_AUTO,
    UNWIND_KERNEL,
    UNWIND_USER,
};

/* More allocations at one stack. The same stack can come many times: add them up. */
struct alloc_sample {
    struct event_source source;
    const char *root;
    const struct stack *stack; /* NULL if no sample can place them */
    double objects, bytes;
    double objects_variance, bytes_variance;
};

struct alloc_trace {
    const struct runtime *runtime; /* NULL: detect */
    uint64_t sample;               /* -s N; 0: estimate */
    const char *libjvm;            /* -j, or NULL */
    enum unwind_mode unwind;
    /* Only what has not been freed is wanted. Each report then starts anew, with this call. */
    void (*begin_live)(void *context);
    int (*sample_taken)(void *context, const struct alloc_sample *sample);
};

int trace_alloc(const struct run_config *config, const struct alloc_trace *trace,
                const struct run_observer *observer);
