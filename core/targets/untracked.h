/*
 * What perf has told of processes that are no targets yet. When every process is traced, a
 * short-lived one is gone by the time its first hit is read, and this is all that can name its
 * stack.
 */
#pragma once

#include "core/targets/target.h"
#include "probes/perf/event.h"

void strangers_note(struct table *strangers, const struct event *event);
/* Gives a new target the name and mappings that were noted for it. */
void strangers_adopt(struct table *strangers, struct target *target);
/* Its parent, if it has forked since the run began and not called exec; otherwise 0. */
pid_t strangers_parent(const struct table *strangers, pid_t pid);
void strangers_clear(struct table *strangers);
