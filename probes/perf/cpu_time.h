/* How long a thread was on a CPU between two moments, from perf's context-switch records. */
#pragma once

#include "compat/proc/process.h"

struct cpu_watch;

int cpu_watch_open(struct cpu_watch **watch);
/* All its threads and descendants, later ones too; NULL watches the host. Repeats do no harm. */
int cpu_watch_add(struct cpu_watch *watch, struct process *process);
/* Readable when a ring is filling up. */
int cpu_watch_fd(const struct cpu_watch *watch);
void cpu_watch_drain(struct cpu_watch *watch);
/* The thread was running at start_ns. False if records were lost or are no longer kept. */
bool cpu_watch_between(struct cpu_watch *watch, pid_t tid, uint64_t start_ns, uint64_t end_ns,
                       uint64_t *on_cpu_ns);
void cpu_watch_close(struct cpu_watch *watch);
