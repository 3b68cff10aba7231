/*
 * The processes that hit a probe and that BPF was then told to ignore. Their entries in the maps
 * must go when they do. Inside a pid namespace, the record of an exit does not give the id that BPF
 * knows a process by, so both ids are kept here.
 */
#pragma once

#include "core/targets/target.h"

/* pid is 0 for a process outside this pid namespace. */
int ignored_add(struct table *ignored, uint32_t tgid, pid_t pid);
/* Takes out the processes that are gone. Their tgids become keys of gone, unless a target has one.
 */
int ignored_take_gone(struct table *ignored, const struct process_table *processes,
                      struct table *gone);
