/* One sample of a thread that is running, whose registers only the kernel can see. */
#pragma once

#include "probes/perf/event.h"
#include "probes/perf/ring.h"

struct single_sample {
    int fd; /* readable once the sample is taken; -1 while closed */
    struct ring ring;
    uint64_t sample_type;
};

/* Asks for a sample as soon as the thread is on a CPU. -ESRCH if the thread is gone. */
int single_sample_open(struct single_sample *sample, pid_t tid, size_t stack_bytes,
                       bool kernel_stack);
/* False if it has not been taken yet. The event is valid until the close. */
bool single_sample_read(struct single_sample *sample, struct event *event);
void single_sample_close(struct single_sample *sample);
