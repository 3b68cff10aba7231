/* Finds the processes that a run starts with, and arms them. */
#pragma once

#include "core/run/tracer.h"

/* The pids, the command, the program or the whole host, as the run's config says. */
int aim_start(struct tracer *tracer);
/* Finds the targets that no news told of: before the rings were open, or while they were full. */
int aim_rescan(struct tracer *tracer);

/* A target with its ids and its space. Takes over process, which may be NULL, as may parent. */
int aim_add(struct tracer *tracer, pid_t pid, struct process *process, const struct target *parent,
            struct target **added);
/* True if the process runs the program of --exe. */
bool aim_runs_program(const struct tracer *tracer, struct process *process);
/* Arms a process that the user did not name, so that its refusal does not end the run. */
int aim_try(struct tracer *tracer, struct target *target, unsigned flags);
