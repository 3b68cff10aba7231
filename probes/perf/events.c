#include "probes/perf/events.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/kernel/refusal.h"
#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "probes/perf/ring.h"

/* On a host with many CPUs, each ring shrinks until together they fit into this. */
#define TOTAL_RING_BYTES (128 << 20)
#define MIN_STACKS_IN_RING 4
/* What a sample holds beside its stack, at most. */
#define SAMPLE_OVERHEAD 512
/* A ring fills up in so many doublings of the sampling period. */
#define BACKLOG_STEPS 24

struct cpu_ring {
    uint32_t cpu;
    int fd, stack_fd;
    uint64_t stack_id;
    struct ring ring;
    const struct perf_event_header *next; /* peeked at, not yet delivered */
    uint64_t next_ns;
    struct control control;
    uint64_t received;
    uint64_t lost; /* records of any kind */
};

struct events {
    struct maps *maps;
    struct events_config config;
    uint64_t stack_sample_type;
    int epoll_fd;
    struct cpu_ring *rings;
    size_t count;
    struct cpu_ring **waiting; /* during a drain, the rings that have an event to deliver */
    uint64_t received, dropped;
};

static struct perf_event_attr output_attributes(void)
{
    return (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE,
                                    .config = PERF_COUNT_SW_BPF_OUTPUT,
                                    .sample_period = 1,
                                    .sample_type = EVENT_SAMPLE_TYPE,
                                    .use_clockid = 1,
                                    .clockid = CLOCK_MONOTONIC};
}

/* Returns a bare errno from the mapping, so that the caller can try a smaller one. */
static int open_ring(struct cpu_ring *ring, size_t size)
{
    struct perf_event_attr attr = output_attributes();

    attr.watermark = 1;
    attr.wakeup_watermark = size / 8;
    attr.sample_id_all = attr.task = attr.comm = attr.comm_exec = attr.mmap = attr.mmap2 = 1;
    ring->fd = perf_open(&attr, -1, (int)ring->cpu);
    if (ring->fd < 0)
        return host_explain(HOST_OPEN_EVENT, -ring->fd);
    return -ring_map(&ring->ring, ring->fd, size);
}

/* Each sample reserves its whole stack, so those with one have an event of their own. */
static int open_stack_output(struct events *events, struct cpu_ring *ring)
{
    struct perf_event_attr attr = output_attributes();

    attr.sample_type = events->stack_sample_type;
    attr.exclude_callchain_user = 1;
    if (events->config.stack_bytes) {
        attr.sample_regs_user = EVENT_USER_REGISTERS;
        attr.sample_stack_user = events->config.stack_bytes;
    }
    ring->stack_fd = perf_open(&attr, -1, (int)ring->cpu);
    if (ring->stack_fd < 0)
        return host_explain(HOST_OPEN_EVENT, -ring->stack_fd);
    if (ioctl(ring->stack_fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) ||
        ioctl(ring->stack_fd, PERF_EVENT_IOC_ID, &ring->stack_id))
        return host_explain(HOST_OPEN_EVENT, errno);
    return maps_update(events->maps, MAP_STACK_OUTPUT, &ring->cpu, &ring->stack_fd);
}

static void close_rings(struct events *events)
{
    for (size_t i = 0; i < events->count; i++) {
        struct cpu_ring *ring = &events->rings[i];

        ring_unmap(&ring->ring);
        if (ring->stack_fd >= 0)
            close(ring->stack_fd);
        if (ring->fd >= 0)
            close(ring->fd);
        ring->fd = ring->stack_fd = -1;
    }
}

/* Gives every CPU the same size, the greatest that the host allows. */
static int open_rings(struct events *events, size_t *size)
{
    size_t page_size = getpagesize(), wanted = events->config.ring_bytes;
    int result;

    while (wanted > page_size && wanted * events->count > TOTAL_RING_BYTES)
        wanted /= 2;
    for (*size = wanted;; *size /= 2) {
        result = 0;
        for (size_t i = 0; !result && i < events->count; i++)
            result = open_ring(&events->rings[i], *size);
        if ((result != EPERM && result != ENOMEM) || *size == page_size)
            break;
        close_rings(events);
    }
    if (result > 0)
        return host_explain(HOST_MAP_RING, result);
    if (!result && *size < wanted)
        log_note("Locked memory is short (RLIMIT_MEMLOCK): rings of %zu KiB instead of %zu KiB.",
                 *size >> 10, wanted >> 10);
    return result;
}

static int connect_rings(struct events *events, size_t size)
{
    struct events_config *config = &events->config;
    bool stacks = config->stack_bytes || config->kernel_stacks;

    if (config->stack_bytes > size / MIN_STACKS_IN_RING) {
        config->stack_bytes = size / MIN_STACKS_IN_RING;
        log_note("The rings are small: %zu bytes of each stack are copied.", config->stack_bytes);
    }
    log_verbose("%zu rings of %zu KiB, %zu bytes of stack", events->count, size >> 10,
                config->stack_bytes);
    for (size_t i = 0; i < events->count; i++) {
        struct cpu_ring *ring = &events->rings[i];
        struct epoll_event readable = {.events = EPOLLIN};
        size_t step = size / (config->stack_bytes + SAMPLE_OVERHEAD) / BACKLOG_STEPS;

        ring->control = (struct control){.period = 1, .backlog_step = step ? step : 1};
        if (epoll_ctl(events->epoll_fd, EPOLL_CTL_ADD, ring->fd, &readable))
            return error_set(errno, "cannot watch a ring: %m; raise fs.epoll.max_user_watches");
        int err = maps_update(events->maps, MAP_OUTPUT, &ring->cpu, &ring->fd);
        if (!err && stacks)
            err = open_stack_output(events, ring);
        if (err)
            return err;
    }
    return 0;
}

int events_open(struct maps *maps, const struct events_config *config, struct events **opened)
{
    struct events *events = calloc(1, sizeof(*events));
    int limit = host_cpu_limit(), err = 0;
    size_t size;

    if (!events)
        return error_no_memory();
    events->maps = maps;
    events->config = *config;
    events->config.stack_bytes &= ~(sizeof(uint64_t) - 1);
    events->stack_sample_type =
        EVENT_SAMPLE_TYPE | (config->kernel_stacks ? PERF_SAMPLE_CALLCHAIN : 0) |
        (config->stack_bytes ? PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER : 0);
    events->rings = calloc(limit, sizeof(*events->rings));
    events->waiting = calloc(limit, sizeof(struct cpu_ring *));
    events->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (events->epoll_fd < 0)
        err = error_set(errno, "cannot watch the rings: %m; raise the limit on open files");
    else if (!events->rings || !events->waiting)
        err = error_no_memory();
    for (int cpu = 0; !err && cpu < limit; cpu++) {
        if (host_cpu_online(cpu))
            events->rings[events->count++] =
                (struct cpu_ring){.cpu = cpu, .fd = -1, .stack_fd = -1};
    }
    if (!err)
        err = open_rings(events, &size);
    if (!err)
        err = connect_rings(events, size);
    if (err) {
        events_close(events);
        return err;
    }
    *opened = events;
    return 0;
}

void events_close(struct events *events)
{
    if (!events)
        return;
    close_rings(events);
    if (events->epoll_fd >= 0)
        close(events->epoll_fd);
    free(events->waiting);
    free(events->rings);
    free(events);
}

int events_fd(const struct events *events)
{
    return events->epoll_fd;
}

static bool has_due_event(struct cpu_ring *ring, uint64_t until_ns)
{
    if (!ring->next) {
        ring->next = ring_peek(&ring->ring);
        ring->next_ns = ring->next ? event_time(ring->next) : 0;
    }
    return ring->next && ring->next_ns <= until_ns;
}

static int deliver_next(struct events *events, struct cpu_ring *ring, event_fn deliver,
                        void *context)
{
    const struct perf_event_header *record = ring->next;
    bool with_stack = ring->stack_fd >= 0 && event_sample_id(record) == ring->stack_id;
    struct event event;

    event_decode(record, with_stack ? events->stack_sample_type : EVENT_SAMPLE_TYPE, &event);
    if (event.kind == EVENT_RECORD) {
        ring->received++;
        events->received++;
    } else if (event.kind == EVENT_DROPPED) {
        ring->lost += event.dropped;
        events->dropped += event.dropped;
    }
    int err = event.kind == EVENT_OTHER ? 0 : deliver(context, &event);
    ring_pop(&ring->ring, record);
    ring->next = NULL;
    return err;
}

int events_drain(struct events *events, uint64_t until_ns, event_fn deliver, void *context)
{
    size_t waiting = 0;

    for (size_t i = 0; i < events->count; i++) {
        if (has_due_event(&events->rings[i], until_ns))
            events->waiting[waiting++] = &events->rings[i];
    }
    while (waiting) {
        size_t oldest = 0;

        for (size_t i = 1; i < waiting; i++) {
            if (events->waiting[i]->next_ns < events->waiting[oldest]->next_ns)
                oldest = i;
        }
        int err = deliver_next(events, events->waiting[oldest], deliver, context);
        if (err)
            return err;
        if (!has_due_event(events->waiting[oldest], until_ns))
            events->waiting[oldest] = events->waiting[--waiting];
    }
    return 0;
}

int events_activate(struct events *events, bool active)
{
    size_t next = 0;
    int err = 0;

    /* A CPU that comes online later has no ring, but its sums and its losses still count. */
    for (uint32_t cpu = 0; !err && cpu < (uint32_t)host_cpu_limit(); cpu++) {
        struct control offline = {.period = 1, .backlog_step = 1};
        bool has_ring = next < events->count && events->rings[next].cpu == cpu;
        struct control *control = has_ring ? &events->rings[next++].control : &offline;

        control->active = active;
        err = maps_update(events->maps, MAP_CONTROL, &cpu, control);
    }
    return err;
}

int events_pace(struct events *events, uint64_t period)
{
    int err = 0;

    for (size_t i = 0; !err && i < events->count; i++) {
        struct cpu_ring *ring = &events->rings[i];
        uint64_t consumed = ring->received + ring->lost;

        if (ring->control.period == period && ring->control.consumed == consumed)
            continue;
        ring->control.period = period;
        ring->control.consumed = consumed;
        err = maps_update(events->maps, MAP_CONTROL, &ring->cpu, &ring->control);
    }
    return err;
}

uint64_t events_received(const struct events *events)
{
    return events->received;
}

uint64_t events_dropped(const struct events *events)
{
    return events->dropped;
}
