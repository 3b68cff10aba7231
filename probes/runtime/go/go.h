/* What the parts of the Go runtime's support share. */
#pragma once

#include "compat/util/table.h"
#include "probes/runtime/common/runtime.h"
#include "symbolize/go/binary.h"

/* The stop of the world that is under way. A runtime allows only one at a time. */
struct go_stop {
    uint64_t start_ns, stopped_ns; /* 0 until seen */
    const char *reason;            /* interned, or NULL */
};

/*
 * One copy of the runtime's code. A library that was built for C programs has a runtime of its own.
 * A plugin has its own copy of the code too, but that copy works on its host's variables.
 */
struct go_copy {
    struct module module;
    const struct go_binary *binary;
    struct go_copy *host; /* the copy whose variables it uses, which may be itself */

    /* The rest is used only in a host. */
    uint64_t stop_reasons;   /* the address of the runtime's names for them, since Go 1.21 */
    const char *next_reason; /* before Go 1.21 */
    struct go_stop stop;
    uint64_t mark_times; /* the address from go_find_mark_times() */
    uint64_t marked_ns;  /* how much of the current cycle's marking has been counted */
};

struct go_state {
    struct go_copy *copies;
    size_t count;
    struct collector_time collector;
    uint64_t collector_wall_ns; /* the runtime's figure, not yet added to collector */
    struct table schedules;     /* tid -> struct schedule_times, as last read */
};

/* A plugin may not state its version, which has to be its host's. */
static inline int go_version(const struct go_copy *go)
{
    return go_binary_version(go->host->binary);
}

/* Makes the tracee's state, with every copy that is mapped. Fails if a pclntab cannot be read. */
int go_state_open(struct tracee *tracee, struct go_state **state);
/* The host's 64-bit variable at this link-time address, as a site in this copy reads it. */
struct operand go_variable(const struct go_copy *go, const struct site *site, uint64_t address);

/* sites.c. Errors name what the program lacks. */

int go_find(const struct go_copy *go, const char *name, const struct symbol **function);
/* A function that holds an inlined copy of the named one, starting after previous; or NULL. */
const struct symbol *go_find_inliner(const struct go_copy *go, const char *name,
                                     const struct symbol *previous);
/* function_plan_entry(), for the function with this name. */
int go_plan_entry(const struct go_copy *go, struct plan *plan, const char *name, unsigned needed,
                  struct site **site);
/* Appends a SITE_EMIT site on each call of callee. Returns how many, and -ENOENT for none. */
int go_plan_calls(const struct go_copy *go, struct plan *plan, const struct symbol *function,
                  const char *callee);
/* Likewise, on an instruction just before each return, which is cheaper than the return itself. */
int go_plan_endings(const struct go_copy *go, struct plan *plan, const struct symbol *function);
/* The nth word of the arguments in the caller's frame, for a site that owns its frame. */
struct operand go_stack_argument(unsigned word);

/* gc.c */

int go_plan_gc(struct tracee *tracee, struct plan *plan);
void go_decode_gc(struct tracee *tracee, const struct hit *hit, const struct pause_sink *sink);

/* gc_cpu.c */

bool go_gc_cpu_time(struct tracee *tracee, struct collector_time *time);

/* alloc.c */

int go_plan_alloc(struct tracee *tracee, const struct alloc_request *request,
                  struct alloc_method *method, struct plan *plan);

/* live.c */

/* Gives the tracee the estimator that reads the heap profile. The sampler is planned apart. */
int go_plan_live(struct tracee *tracee, struct alloc_method *method);

/* sampler.c */

/* The rate for a program that has none. A site of 400 MB then has a standard error of 2.5%. */
#define GO_DEFAULT_RATE (256 << 10)

/* -ENOTSUP if the sampler of this build cannot be found, and -EAGAIN until its runtime starts. */
int go_plan_samples(const struct go_copy *go, struct process *process, struct plan *plan);
struct estimator *go_new_estimator(struct tracee *tracee);
