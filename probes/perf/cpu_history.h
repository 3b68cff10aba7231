/* The latest times that threads spent off their CPUs, in a fixed amount of memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define CPU_HISTORY_WAITS (1 << 18)
#define CPU_HISTORY_EXITS 4096

struct cpu_history;

/* NULL without memory. */
struct cpu_history *cpu_history_new(void);
void cpu_history_free(struct cpu_history *history);

/* Each thread's switches come in time order. One that comes twice does no harm. */
void cpu_history_switch_out(struct cpu_history *history, pid_t tid, uint64_t time_ns);
void cpu_history_switch_in(struct cpu_history *history, pid_t tid, uint64_t time_ns);
void cpu_history_exit(struct cpu_history *history, pid_t tid);

/* The thread was running at start_ns. False if some of that time has been forgotten. */
bool cpu_history_between(const struct cpu_history *history, pid_t tid, uint64_t start_ns,
                         uint64_t end_ns, uint64_t *on_cpu_ns);
