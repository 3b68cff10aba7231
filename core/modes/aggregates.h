/* Reads BPF's sums, which are never reset, as differences. */
#pragma once

#include "core/run/tracer.h"

typedef int (*totals_fn)(struct tracer *tracer, struct target *target, const struct total_key *key,
                         const struct total *gain);

/* Passes on what each sum of one target, or with NULL of all, has gained since the last call. */
int totals_collect(struct tracer *tracer, const struct target *only, totals_fn take);
/* Goes with maps_forget(). */
void totals_forget(struct table *totals, const struct table *tgids);
