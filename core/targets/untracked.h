/*
 * The names and mappings that perf has reported for processes that are not targets yet. When every
 * process is traced, a short-lived one is gone by the time its first hit is read, and only these
 * can name its stack.
 */
#pragma once

#include "core/targets/target.h"
#include "probes/perf/event.h"

void untracked_note(struct table *untracked, const struct event *event);
/* Gives a new target the name and mappings that were noted for it. */
void untracked_adopt(struct table *untracked, struct target *target);
/* Its parent, if it has forked since the run began and not called exec; otherwise 0. */
pid_t untracked_parent(const struct table *untracked, pid_t pid);
void untracked_clear(struct table *untracked);
