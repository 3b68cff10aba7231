/* Keeps up with the targets as they fork, call exec, map files and exit. */
#pragma once

#include "core/run/tracer.h"

/* Acts on one of perf's records about processes. */
int follow_news(struct tracer *tracer, const struct event *event);
/* The target that a BPF record came from; NULL if its process is not to be traced. */
int follow_record(struct tracer *tracer, const struct event *event, struct target **found);
/* After each batch of events: arms what has changed, and lets go of what has exited. */
int follow_upkeep(struct tracer *tracer);
/* At the end: counts the processes that there was no time left to arm. */
void follow_conclude(struct tracer *tracer);
/* True once no target is left, and none can come. */
bool follow_done(const struct tracer *tracer);
/* True if processes may come that have no probes until they are noticed. */
bool follow_is_urgent(const struct tracer *tracer);
