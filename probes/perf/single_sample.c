#include "probes/perf/single_sample.h"

#include <sys/ioctl.h>

#include "compat/kernel/refusal.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/file.h"

/* Long enough for the thread to have left the scheduler. */
#define PERIOD_NS (200 * NS_PER_US)
/* A record is smaller than this. */
#define RING_BYTES (64 << 10)

int single_sample_open(struct single_sample *sample, pid_t tid, size_t stack_bytes,
                       bool kernel_stack)
{
    struct perf_event_attr attr = event_timer_attributes(PERIOD_NS, stack_bytes, kernel_stack);
    int fd = perf_open(&attr, tid, -1);

    *sample = (struct single_sample){.fd = fd < 0 ? -1 : fd, .sample_type = attr.sample_type};
    if (fd < 0)
        return fd == -ESRCH ? fd : host_explain(HOST_OPEN_EVENT, -fd);
    int err = ring_map(&sample->ring, fd, RING_BYTES);
    if (err)
        err = host_explain(HOST_MAP_RING, -err);
    else if (ioctl(fd, PERF_EVENT_IOC_REFRESH, 1))
        err = host_explain(HOST_OPEN_EVENT, errno);
    if (err)
        single_sample_close(sample);
    return err;
}

bool single_sample_read(struct single_sample *sample, struct event *event)
{
    for (const struct perf_event_header *record; (record = ring_peek(&sample->ring));) {
        event_decode(record, sample->sample_type, event);
        if (event->kind == EVENT_SAMPLE)
            return true;
        ring_pop(&sample->ring, record);
    }
    return false;
}

void single_sample_close(struct single_sample *sample)
{
    ring_unmap(&sample->ring);
    file_close(&sample->fd);
}
