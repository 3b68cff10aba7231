/*
 * A thread's timer starts anew on each CPU that it runs on, so threads that use less than a period
 * there are never sampled. This finds out when they take much of the targets' time.
 */
#pragma once

#include <stdint.h>

struct tracer;

struct timer_check {
    struct tracer *tracer;
    uint64_t period_ns;
    uint64_t start_cpu_ns, next_ns;
};

/* Call it when the timers have been started. */
struct timer_check timer_check_start(struct tracer *tracer, uint64_t period_ns);
/* The periods that were missed beside so many samples of the targets; 0 if too few to matter. */
uint64_t timer_check_missed(struct timer_check *check, uint64_t samples);
