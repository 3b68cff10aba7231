/* What the scripting languages share: methods named by USDT probes, and stages of a collection. */
#pragma once

#include "probes/runtime/common/runtime.h"

#define SCRIPT_NO_CLASS (-1)

/* A pair of probes that pass the class and the method as strings, in the same arguments. */
struct method_probes {
    const char *provider, *enter, *leave;
    int class_argument, method_argument;
};

/* Fails, naming the configure option that adds probes, if the runtime lacks this one. */
int script_require_probe(const struct tracee *tracee, const char *provider, const char *name,
                         const char *option);

/* Counts at the enter probe, or with timed pairs it with the leave probe. */
int script_plan_methods(const struct tracee *tracee, const struct method_probes *probes, bool timed,
                        struct plan *plan);
/* Sites that emit a probe's hits with this tag. */
int script_plan_tagged(const struct tracee *tracee, const char *provider, const char *name,
                       unsigned needed, int tag, struct plan *plan);

/* A variable's initial value, from the runtime's file. */
bool script_read_constant(const struct tracee *tracee, const char *name, void *value, size_t size);
/* Its present value, from the process. */
bool script_read_variable(const struct tracee *tracee, const char *name, void *value, size_t size);

/* Says an interned or static text once, however many workers of a pool give cause for it. */
void script_warn_once(const char *text);

/* Something that has begun on a thread. */
struct stage {
    uint64_t start_ns, value;
};

/* Stages are told apart by thread and kind, and kept in the tracee's state. */
void stage_begin(struct tracee *tracee, const struct hit *hit, unsigned kind, uint64_t value);
/* NULL if it has not begun, or began before tracing did. */
struct stage *stage_find(struct tracee *tracee, const struct hit *hit, unsigned kind);
/* Moves it to *stage, and forgets it. */
bool stage_end(struct tracee *tracee, const struct hit *hit, unsigned kind, struct stage *stage);
void stages_release(struct tracee *tracee);

/* A collection that is both shown and counted. */
static inline struct pause pause_between(uint64_t start_ns, uint64_t end_ns,
                                         const char *description)
{
    return (struct pause){.kind = PAUSE_GC,
                          .start_ns = start_ns,
                          .duration_ns = end_ns - start_ns,
                          .description = description,
                          .shown = true,
                          .counted = true};
}
