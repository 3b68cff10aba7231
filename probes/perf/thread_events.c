#include "probes/perf/thread_events.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/kernel/refusal.h"
#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/table.h"

enum {
    ALL_RINGS_BYTES = 32 << 20,
    MIN_RING_BYTES = 16 << 10,
    LONGEST_RECORD = 256,
    /* Each pass finds the threads that were started during the one before. */
    THREAD_PASSES = 8,
};

/* Starts a sample, and ends every other record. */
struct stamp {
    uint32_t pid, tid;
    uint64_t time_ns, event_id;
};

struct cpu_ring {
    int cpu, fd;
    struct ring ring;
    uint64_t full_at; /* the head, when the ring was last found full */
    struct stamp last_sample;
    uint16_t last_tracepoint;
};

struct opened_event {
    int fd;
    size_t kind;
};

struct thread_events {
    struct perf_event_attr kinds[THREAD_EVENT_KINDS];
    size_t kind_count;
    int epoll_fd;
    struct cpu_ring *rings, **busy;
    size_t ring_count;
    struct opened_event *opened;
    size_t opened_count;
    struct table processes; /* pid -> struct covered */
    uint64_t whole_since_ns, first_kind_samples;
    bool stopped, overflowed;
};

/* Times are in the clock ticks of /proc/PID/stat. */
struct covered {
    uint64_t born, since;
};

static void set_common(struct perf_event_attr *attr)
{
    attr->sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID;
    if (attr->type == PERF_TYPE_TRACEPOINT)
        attr->sample_type |= PERF_SAMPLE_RAW;
    attr->sample_id_all = 1;
    attr->use_clockid = 1;
    attr->clockid = CLOCK_MONOTONIC;
    attr->disabled = 1;
}

/* The ring belongs to an idle event on oldtrace itself, so it outlives any thread of the target. */
static int open_ring(struct thread_events *events, struct cpu_ring *ring, size_t size)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE,
                                   .config = PERF_COUNT_SW_DUMMY,
                                   .exclude_kernel = 1,
                                   .watermark = 1,
                                   .wakeup_watermark = size / 4};
    struct epoll_event readable = {.events = EPOLLIN};

    set_common(&attr);
    ring->fd = perf_open(&attr, 0, ring->cpu);
    if (ring->fd < 0)
        return host_explain(HOST_OPEN_EVENT, -ring->fd);
    int err = ring_map(&ring->ring, ring->fd, size);
    if (!err && epoll_ctl(events->epoll_fd, EPOLL_CTL_ADD, ring->fd, &readable) != 0)
        err = -errno;
    return err ? host_explain(HOST_MAP_RING, -err) : 0;
}

static void close_rings(struct thread_events *events)
{
    for (size_t i = 0; i < events->ring_count; i++) {
        ring_unmap(&events->rings[i].ring);
        if (events->rings[i].fd >= 0)
            close(events->rings[i].fd);
    }
    events->ring_count = 0;
}

static int open_rings(struct thread_events *events, size_t size)
{
    int err = 0;

    close_rings(events);
    for (int cpu = 0; !err && cpu < host_cpu_limit(); cpu++) {
        if (!host_cpu_online(cpu))
            continue;
        struct cpu_ring *ring = &events->rings[events->ring_count++];
        *ring = (struct cpu_ring){.cpu = cpu};
        err = open_ring(events, ring, size);
    }
    return err;
}

static int open_rings_that_fit(struct thread_events *events, size_t size)
{
    while (size > MIN_RING_BYTES && size * host_cpu_limit() > ALL_RINGS_BYTES)
        size /= 2;
    size_t wanted = size;
    int err = open_rings(events, size);
    while ((err == -EPERM || err == -ENOMEM) && size > MIN_RING_BYTES)
        err = open_rings(events, size /= 2);
    if (!err && size < wanted)
        log_note("locked memory is short: perf rings were shrunk to %zu KiB for each CPU",
                 size >> 10);
    return err;
}

int thread_events_open(const struct perf_event_attr *kinds, size_t count, size_t ring_bytes,
                       struct thread_events **events)
{
    struct thread_events *made = calloc(1, sizeof(*made));
    int err;

    if (!made)
        return error_no_memory();
    for (; made->kind_count < count; made->kind_count++) {
        made->kinds[made->kind_count] = kinds[made->kind_count];
        set_common(&made->kinds[made->kind_count]);
    }
    made->rings = calloc(host_cpu_limit(), sizeof(*made->rings));
    made->busy = calloc(host_cpu_limit(), sizeof(struct cpu_ring *));
    made->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (made->epoll_fd < 0)
        err = host_explain(HOST_OPEN_EVENT, errno);
    else if (!made->rings || !made->busy)
        err = error_no_memory();
    else
        err = open_rings_that_fit(made, ring_bytes);
    if (err) {
        thread_events_close(made);
        return err;
    }
    *events = made;
    return 0;
}

static int open_event(struct thread_events *events, size_t kind, pid_t tid,
                      const struct cpu_ring *ring)
{
    struct perf_event_attr attr = events->kinds[kind];

    attr.inherit = tid != -1;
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
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0) != 0)
        return host_explain(HOST_OPEN_EVENT, errno);
    return 0;
}

static int open_thread(struct thread_events *events, pid_t tid)
{
    int err = 0;

    for (size_t i = 0; !err && i < events->ring_count; i++) {
        for (size_t kind = 0; !err && kind < events->kind_count; kind++)
            err = open_event(events, kind, tid, &events->rings[i]);
    }
    return err;
}

/* A thread that appears meanwhile may or may not have inherited events, so it gets its own too. */
static int open_threads(struct thread_events *events, struct process *process)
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

int thread_events_add(struct thread_events *events, struct process *process)
{
    pid_t pid = process ? process_pid(process) : -1;
    pid_t parent_pid = process ? process_parent(process) : 0;
    uint64_t born = process ? process_start_time(process) : 0;
    uint64_t tick_ns = NS_PER_SECOND / sysconf(_SC_CLK_TCK);

    struct covered *own = table_get(&events->processes, &pid, sizeof(pid));
    if ((own && own->born == born) || thread_events_added(events, -1))
        return 0;

    /* Opening events again for each worker of a pool would use up descriptors in the end. */
    const struct covered *parent = table_get(&events->processes, &parent_pid, sizeof(parent_pid));
    bool inherited = parent && born > parent->since;
    int err = inherited ? 0 : process ? open_threads(events, process) : open_thread(events, -1);
    if (err)
        return err;
    uint64_t since = inherited ? parent->since : clock_read_ns(CLOCK_BOOTTIME) / tick_ns + 1;
    own = table_put(&events->processes, &pid, sizeof(pid), sizeof(*own));
    if (!own)
        return error_no_memory();
    *own = (struct covered){born, since};
    return 0;
}

bool thread_events_added(const struct thread_events *events, pid_t pid)
{
    return table_get(&events->processes, &pid, sizeof(pid)) != NULL;
}

int thread_events_fd(const struct thread_events *events)
{
    return events->epoll_fd;
}

static const struct stamp *stamp_of(const struct perf_event_header *header)
{
    if (header->type == PERF_RECORD_SAMPLE)
        return (const void *)(header + 1);
    return (const struct stamp *)((const uint8_t *)header + header->size) - 1;
}

static void note_gap(struct thread_events *events, uint64_t until_ns)
{
    events->overflowed = true;
    if (until_ns > events->whole_since_ns)
        events->whole_since_ns = until_ns;
}

/* The time of the ring's next record. A gap is noted as soon as what came before it is read. */
static uint64_t next_time(struct thread_events *events, struct cpu_ring *ring)
{
    const struct perf_event_header *header;

    if (ring->full_at && ring->full_at == ring->ring.tail) {
        ring->full_at = 0;
        note_gap(events, clock_now_ns());
    }
    while ((header = ring_peek(&ring->ring)) && header->type == PERF_RECORD_LOST) {
        note_gap(events, stamp_of(header)->time_ns);
        ring_pop(&ring->ring, header);
    }
    return header ? stamp_of(header)->time_ns : UINT64_MAX;
}

/* A thread with events of its own and inherited ones reports each hit through both, in a row. */
static bool is_echo(struct cpu_ring *ring, const struct stamp *stamp, uint16_t tracepoint)
{
    if (stamp->tid == ring->last_sample.tid && tracepoint == ring->last_tracepoint)
        return stamp->event_id != ring->last_sample.event_id;
    ring->last_sample = *stamp;
    ring->last_tracepoint = tracepoint;
    return false;
}

static void deliver_next(struct thread_events *events, struct cpu_ring *ring,
                         thread_record_fn deliver, void *context)
{
    const struct perf_event_header *header = ring_peek(&ring->ring);
    const struct stamp *stamp = stamp_of(header);
    struct thread_record record = {
        .header = header, .pid = stamp->pid, .tid = stamp->tid, .time_ns = stamp->time_ns};
    bool echo = false;

    if (header->type == PERF_RECORD_SAMPLE) {
        uint16_t tracepoint;

        memcpy(&record.raw_size, stamp + 1, sizeof(record.raw_size));
        record.raw = (const uint8_t *)(stamp + 1) + sizeof(record.raw_size);
        memcpy(&tracepoint, record.raw, sizeof(tracepoint));
        events->first_kind_samples += tracepoint == events->kinds[0].config;
        echo = is_echo(ring, stamp, tracepoint);
    }
    if (!echo)
        deliver(context, &record);
    ring_pop(&ring->ring, header);
}

/* The kernel reports a loss only with the next record that fits, which may never come. */
static size_t find_busy_rings(struct thread_events *events)
{
    size_t count = 0;

    for (size_t i = 0; i < events->ring_count; i++) {
        struct cpu_ring *ring = &events->rings[i];
        uint64_t head = __atomic_load_n(&ring->ring.page->data_head, __ATOMIC_ACQUIRE);

        if (head - ring->ring.tail > ring->ring.size - LONGEST_RECORD)
            ring->full_at = head;
        if (head != ring->ring.tail)
            events->busy[count++] = ring;
    }
    return count;
}

uint64_t thread_events_drain(struct thread_events *events, thread_record_fn deliver, void *context)
{
    /* Whatever a thread did before a record that is older than this is in the rings already. */
    uint64_t horizon_ns = clock_now_ns();
    size_t busy_count = find_busy_rings(events);

    for (;;) {
        struct cpu_ring *oldest = NULL;
        uint64_t oldest_ns = horizon_ns, runner_up_ns = horizon_ns;

        for (size_t i = 0; i < busy_count; i++) {
            uint64_t time_ns = next_time(events, events->busy[i]);

            if (time_ns <= oldest_ns) {
                runner_up_ns = oldest_ns;
                oldest_ns = time_ns;
                oldest = events->busy[i];
            } else if (time_ns < runner_up_ns) {
                runner_up_ns = time_ns;
            }
        }
        if (!oldest)
            return horizon_ns;
        do
            deliver_next(events, oldest, deliver, context);
        while (next_time(events, oldest) <= runner_up_ns);
    }
}

uint64_t thread_events_whole_since(const struct thread_events *events)
{
    return events->whole_since_ns;
}

void thread_events_stop(struct thread_events *events)
{
    for (size_t i = 0; i < events->opened_count; i++)
        ioctl(events->opened[i].fd, PERF_EVENT_IOC_DISABLE, 0);
    events->stopped = true;
}

/* Samples of the first kind that wait in a ring, counted on a copy that consumes nothing. */
static uint64_t count_waiting(const struct thread_events *events, struct ring copy)
{
    const struct perf_event_header *header;
    uint64_t count = 0;

    for (; (header = ring_peek(&copy)); copy.tail += header->size) {
        const uint16_t *raw = (const uint16_t *)(stamp_of(header) + 1) + 2;

        count += header->type == PERF_RECORD_SAMPLE && *raw == events->kinds[0].config;
    }
    return count;
}

uint64_t thread_events_lost(struct thread_events *events)
{
    uint64_t happened = 0, received = events->first_kind_samples, count;

    /* Reading a count interrupts the CPU that the thread runs on, so do it only with cause. */
    if (!events->overflowed && !events->stopped)
        return 0;
    for (size_t i = 0; i < events->opened_count; i++) {
        if (events->opened[i].kind == 0 &&
            read(events->opened[i].fd, &count, sizeof(count)) == sizeof(count))
            happened += count;
    }
    for (size_t i = 0; i < events->ring_count; i++)
        received += count_waiting(events, events->rings[i].ring);
    return happened > received ? happened - received : 0;
}

void thread_events_close(struct thread_events *events)
{
    if (!events)
        return;
    for (size_t i = 0; i < events->opened_count; i++)
        close(events->opened[i].fd);
    close_rings(events);
    if (events->epoll_fd >= 0)
        close(events->epoll_fd);
    table_clear(&events->processes);
    free(events->opened);
    free(events->rings);
    free(events->busy);
    free(events);
}
