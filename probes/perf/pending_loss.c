#include "probes/perf/pending_loss.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "compat/kernel/refusal.h"
#include "compat/util/clock.h"
#include "probes/perf/event.h"

enum {
    PERIOD_US = 100,
    MAX_PERIODS = 1000,
};

/* Only its own CPU can write to a ring, and oldtrace may not be allowed there. So a timer does. */
int pending_loss_flush(struct cpu_ring *each)
{
    struct perf_event_attr attr = event_timer_attributes(PERIOD_US * NS_PER_US, 0, false);
    attr.sample_type = EVENT_STAMP;
    attr.sample_regs_user = 0;
    attr.exclude_idle = 0;
    int fd = perf_open(&attr, -1, each->cpu);
    /* The CPU has gone offline, and nothing can write to its ring. */
    if (fd == -ENODEV)
        return 0;
    if (fd < 0)
        return host_explain(HOST_OPEN_EVENT, -fd);

    int err = ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, each->fd) || ioctl(fd, PERF_EVENT_IOC_REFRESH, 1)
                  ? host_explain(HOST_OPEN_EVENT, errno)
                  : 0;
    for (int i = 0; !err && i < MAX_PERIODS && !ring_peek(&each->ring); i++)
        usleep(PERIOD_US);
    close(fd);
    return err;
}
