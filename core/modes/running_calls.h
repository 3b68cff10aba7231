/* The calls that have begun and not returned. */
#pragma once

#include "core/modes/modes.h"
#include "core/run/tracer.h"

typedef int (*running_fn)(void *state, const struct site *site, struct slow_call *call);

/*
 * Passes on those past the threshold, the oldest last. tids translates BPF's thread ids inside a
 * pid namespace.
 */
int running_report(const struct mode *mode, const struct slow_trace *trace, size_t stack_bytes,
                   const struct table *tids, running_fn take);
