#include "probes/perf/inherited.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/kernel/refusal.h"
#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"

enum {
    /* Each pass finds the threads that were started during the one before. */
    THREAD_PASSES = 8,
    MAX_THREAD_EVENTS = 16384,
};

struct opened_event {
    int fd;
    size_t kind;
};

/* Times are in the clock ticks of /proc/PID/stat. */
struct covered {
    uint64_t born, since;
};

static uint64_t read_count(const struct opened_event *event)
{
    uint64_t count;

    return event->kind == 0 && read(event->fd, &count, sizeof(count)) == sizeof(count) ? count : 0;
}

/* An event hangs up once its thread and all that inherited it have exited. */
static void prune(struct inherited_events *events)
{
    size_t kept = 0;

    if (events->opened_count < events->prune_at)
        return;
    for (size_t i = 0; i < events->opened_count; i++) {
        struct pollfd state = {.fd = events->opened[i].fd};

        if (poll(&state, 1, 0) > 0 && state.revents & POLLHUP) {
            events->pruned_count += read_count(&events->opened[i]);
            close(state.fd);
        } else {
            events->opened[kept++] = events->opened[i];
        }
    }
    events->opened_count = kept;
    events->prune_at = 2 * kept;
}

static int open_event(struct inherited_events *events, size_t kind, pid_t tid,
                      const struct cpu_ring *ring)
{
    struct perf_event_attr attr = events->kinds[kind];

    attr.inherit = tid != -1;
    attr.disabled = 1;
    int fd = perf_open(&attr, tid, ring->cpu);
    if (fd == -ESRCH)
        return 0;
    if (fd < 0)
        return host_explain(HOST_OPEN_EVENT, -fd);
    struct opened_event *opened = array_push(events->opened, events->opened_count);
    if (!opened) {
        close(fd);
        return error_no_memory();
    }
    *opened = (struct opened_event){fd, kind};
    /* Enabled last, or what it counted before it had a ring would pass for loss. */
    if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) != 0 ||
        (events->program_fd && ioctl(fd, PERF_EVENT_IOC_SET_BPF, events->program_fd) != 0) ||
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0) != 0)
        return host_explain(HOST_OPEN_EVENT, errno);
    return 0;
}

static int open_thread(struct inherited_events *events, pid_t tid)
{
    int err = 0;

    for (size_t i = 0; !err && i < events->rings->count; i++) {
        for (size_t kind = 0; !err && kind < events->kind_count; kind++)
            err = open_event(events, kind, tid, &events->rings->cpus[i]);
    }
    return err;
}

/* A thread that appears meanwhile may or may not have inherited events, so it gets its own too. */
static int open_threads(struct inherited_events *events, struct process *process)
{
    struct table seen = {0};
    int err = 0;

    for (int pass = 0; !err && pass < THREAD_PASSES; pass++) {
        size_t count = 0, known = table_count(&seen);
        pid_t *tids = NULL;

        err = process_threads(process, &tids, &count);
        for (size_t i = 0; !err && i < count; i++) {
            if (table_get(&seen, &tids[i], sizeof(*tids)))
                continue;
            err = table_put(&seen, &tids[i], sizeof(*tids), 0) ? open_thread(events, tids[i])
                                                               : error_no_memory();
        }
        free(tids);
        if (table_count(&seen) == known)
            break;
    }
    table_clear(&seen);
    return err && !process_alive(process) ? 0 : err;
}

static bool has_too_many_threads(const struct inherited_events *events, struct process *process)
{
    size_t count = 0;
    pid_t *tids;

    if (process_threads(process, &tids, &count) == 0)
        free(tids);
    return events->opened_count + count * events->rings->count > MAX_THREAD_EVENTS;
}

static int mark_covered(struct inherited_events *events, pid_t pid, struct covered covered)
{
    struct covered *own = table_put(&events->processes, &pid, sizeof(pid), sizeof(*own));

    if (!own)
        return error_no_memory();
    *own = covered;
    return 0;
}

static int add_host(struct inherited_events *events)
{
    inherited_stop(events);
    return open_thread(events, -1) ?: mark_covered(events, -1, (struct covered){0});
}

int inherited_add(struct inherited_events *events, struct process *process)
{
    if (inherited_covers(events, -1))
        return 0;
    if (!process)
        return add_host(events);

    pid_t pid = process_pid(process), parent_pid = process_parent(process);
    uint64_t born = process_start_time(process), tick_ns = NS_PER_SECOND / sysconf(_SC_CLK_TCK);
    const struct covered *own = table_get(&events->processes, &pid, sizeof(pid));
    const struct covered *parent = table_get(&events->processes, &parent_pid, sizeof(parent_pid));

    if (own && own->born == born)
        return 0;
    /* Opening events again for each worker of a pool would use up descriptors in the end. */
    if (parent && born > parent->since)
        return mark_covered(events, pid, (struct covered){born, parent->since});
    prune(events);
    if (events->may_widen && has_too_many_threads(events, process))
        return add_host(events);
    int err = open_threads(events, process);
    uint64_t since = clock_read_ns(CLOCK_BOOTTIME) / tick_ns + 1;
    return err ?: mark_covered(events, pid, (struct covered){born, since});
}

bool inherited_covers(const struct inherited_events *events, pid_t pid)
{
    return table_get(&events->processes, &pid, sizeof(pid)) != NULL;
}

uint64_t inherited_count(const struct inherited_events *events)
{
    uint64_t count = events->pruned_count;

    for (size_t i = 0; i < events->opened_count; i++)
        count += read_count(&events->opened[i]);
    return count;
}

void inherited_stop(struct inherited_events *events)
{
    for (size_t i = 0; i < events->opened_count; i++)
        ioctl(events->opened[i].fd, PERF_EVENT_IOC_DISABLE, 0);
}

void inherited_close(struct inherited_events *events)
{
    for (size_t i = 0; i < events->opened_count; i++)
        close(events->opened[i].fd);
    if (events->program_fd)
        close(events->program_fd);
    table_clear(&events->processes);
    free(events->opened);
}
