/* Samples the stacks of threads at a fixed rate, and adds them up. */
#pragma once

#include "core/report/profile.h"
#include "core/run/run.h"

struct profile_trace {
    uint64_t period_ns;
    bool wall; /* threads that are not on a CPU too */
    bool kernel_stacks;
    bool by_thread, by_pid; /* what keeps equal stacks apart, beside the process's name */
    struct frame_style style;
    /* Its values are samples and nanoseconds. The observer may clear it at REPORT_INTERVAL. */
    struct profile *profile;
};

int trace_profile(const struct run_config *config, const struct profile_trace *trace,
                  const struct run_observer *observer);
