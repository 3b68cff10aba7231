/* Keeps up with the targets as they fork, call exec, map files and exit. */
#pragma once

#include "core/targets/targets.h"
#include "probes/perf/event.h"

/* Acts on one of perf's side-band records: a fork, an exec, a mapping or an exit. */
int follow_sideband(struct targets *targets, const struct event *event);
/* The target that a BPF record came from; NULL if its process is not to be traced. */
int follow_record(struct targets *targets, const struct event *event, struct target **found);
/* After each batch of events: attaches to what has changed, and lets go of what has exited. */
int follow_upkeep(struct targets *targets);
/* At the end: counts the processes that there was no time left to attach to. */
void follow_conclude(struct targets *targets);
/* True once no target is left, and none can come. */
bool follow_done(const struct targets *targets);
/* True if processes may come that have no probes until they are noticed. */
bool follow_is_urgent(const struct targets *targets);
