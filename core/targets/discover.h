/* Finds the processes that a run starts with, and attaches to them. */
#pragma once

#include "core/targets/targets.h"

/* The pids, the command, the program or the whole host, as the selection says. */
int discover_start(struct targets *targets);
/* Finds the targets that perf could not report: before the rings opened, or while they were full.
 */
int discover_rescan(struct targets *targets);

/* A target with its ids and its space. Takes over process, which may be NULL, as may parent. */
int discover_add(struct targets *targets, pid_t pid, struct process *process,
                 const struct target *parent, struct target **added);
/* True if the process runs the program of --exe. */
bool discover_runs_program(const struct targets *targets, struct process *process);
