/* Reads BPF's aggregates, which are never reset, as differences. */
#pragma once

#include "core/run/tracer.h"

typedef int (*aggregates_fn)(void *state, struct target *target, const struct aggregate_key *key,
                             const struct aggregate *gain);

/* Passes on what each aggregate has gained since the last call. take gets the mode's state. */
int aggregates_collect(const struct mode *mode, aggregates_fn take);
