/* Reads BPF's sums, which are never reset, as differences. */
#pragma once

#include "core/run/tracer.h"

typedef int (*aggregates_fn)(struct tracer *tracer, struct target *target,
                             const struct aggregate_key *key, const struct aggregate *gain);

/* Passes on what each sum of one target, or with NULL of all, has gained since the last call. */
int aggregates_collect(struct tracer *tracer, const struct target *only, aggregates_fn take);
/* Goes with maps_forget(). */
void aggregates_forget(struct table *totals, const struct table *tgids);
