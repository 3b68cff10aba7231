/* Points from a name of the wrong kind, or from a silent run, to the command that would help. */
#pragma once

#include "core/run/tracer.h"

/*
 * For functions that could not be planned with this error. If one of them is rather a USDT probe,
 * or may be a method of the process's language, the error text then says how to trace that.
 */
int advice_on_functions(int err, struct space *space, char *const *specs, size_t count,
                        bool is_slow);
/* Records why this runtime's calls cannot be traced as asked, and what can be done. */
int advice_on_runtime(const struct runtime *runtime, const struct tracee *tracee);
/* Fails if the process's runtime is known never to fire one of the plan's USDT probes. */
int advice_on_probes(struct space *space, const struct plan *plan, size_t first);
/* A sentence to append, with the commands that show what the first target does instead; "" without
 * a target. */
const char *advice_on_silence(struct tracer *tracer);
