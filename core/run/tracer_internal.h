/* The state of one tracing run. For this folder only. */
#pragma once

#include "core/run/overhead.h"
#include "core/run/tracer.h"

struct tracer {
    const struct run_config *config;
    const struct run_observer *observer;
    struct mode *mode;
    struct targets targets;
    struct maps *maps;
    struct events *events;
    int signal_fd;

    struct run_status status;
    struct losses losses;
    struct overhead overhead;
    uint64_t delivered; /* events that did not come from BPF's aggregates */
    uint64_t perf_hits;
    uint64_t stop_ns;
};
