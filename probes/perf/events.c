#include "probes/perf/events.h"

#include <sys/ioctl.h>

#include "compat/kernel/features.h"
#include "compat/kernel/host.h"
#include "compat/kernel/kernel_version.h"
#include "compat/kernel/refusal.h"
#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "probes/bpf/program.h"
#include "probes/perf/inherited.h"
#include "probes/perf/pending_loss.h"
#include "probes/perf/script_chunks.h"

/* On a host with many CPUs, each ring shrinks until together they fit into this. */
#define TOTAL_RING_BYTES (128 << 20)
#define MIN_STACKS_IN_RING 4
/* What a sample holds beside its stack, at most. */
#define SAMPLE_OVERHEAD 512
/* A ring fills up in so many doublings of the sampling period. */
#define BACKLOG_STEPS 12
/* Thread ids are reused, so which timer counts for a thread is decided anew this often. */
#define TIMER_CHOICE_NS (10 * NS_PER_SECOND)

/* What BPF needs beside one CPU's ring. */
struct cpu_output {
    uint32_t cpu;
    int stack_fd;
    uint64_t stack_id;
    struct control control;
    uint64_t consumed; /* records that were delivered or lost */
};

struct events {
    struct maps *maps;
    struct events_config config;
    uint64_t stack_sample_type;
    struct rings rings;
    struct cpu_output *outputs;
    size_t count; /* of outputs */
    uint64_t received, dropped;

    struct script_chunks *chunks; /* one for each ring, if user stacks are copied */

    struct inherited_events timers;
    struct table chosen_timers; /* a thread and a ring -> the id of a timer */
    uint64_t chosen_ns;

    /* Of the drain in progress. */
    event_fn deliver;
    void *context;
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

/* Each sample reserves its whole stack, so those with one have an event of their own. */
static int open_stack_output(struct events *events, struct cpu_output *output, int ring_fd)
{
    const struct events_config *config = &events->config;
    struct perf_event_attr attr = output_attributes();

    attr.sample_type |= config->kernel_stacks ? PERF_SAMPLE_CALLCHAIN : 0;
    attr.exclude_callchain_user = 1;
    if (config->stack_bytes) {
        attr.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
        attr.sample_regs_user = EVENT_USER_REGISTERS;
        attr.sample_stack_user = config->stack_bytes;
    }
    events->stack_sample_type = attr.sample_type;
    output->stack_fd = perf_open(&attr, -1, (int)output->cpu);
    if (output->stack_fd < 0)
        return host_explain(HOST_OPEN_EVENT, -output->stack_fd);
    if (ioctl(output->stack_fd, PERF_EVENT_IOC_SET_OUTPUT, ring_fd) ||
        ioctl(output->stack_fd, PERF_EVENT_IOC_ID, &output->stack_id))
        return host_explain(HOST_OPEN_EVENT, errno);
    return maps_update(events->maps, MAP_STACK_OUTPUT, &output->cpu, &output->stack_fd);
}

static int connect_bpf(struct events *events)
{
    const struct events_config *config = &events->config;
    /* A quarter is left for side-band records and script frames. */
    size_t limit = events->rings.size / 4 * 3 / (config->stack_bytes + SAMPLE_OVERHEAD);
    int err = 0;

    events->outputs = calloc(events->rings.count, sizeof(*events->outputs));
    if (!events->outputs)
        return error_no_memory();
    for (; !err && events->count < events->rings.count; events->count++) {
        const struct cpu_ring *ring = &events->rings.cpus[events->count];
        struct cpu_output *output = &events->outputs[events->count];

        *output = (struct cpu_output){ring->cpu, -1,
                                      .control = {.period = 1,
                                                  .backlog_step = limit / BACKLOG_STEPS + 1,
                                                  .backlog_limit = limit}};
        err = maps_update(events->maps, MAP_OUTPUT, &output->cpu, &ring->fd);
        if (!err && (config->stack_bytes || config->kernel_stacks))
            err = open_stack_output(events, output, ring->fd);
    }
    return err;
}

/* The program that captures script frames with each sample, or 0: they are then read afterwards. */
static int load_timer_program(struct events *events)
{
    if (!host_version_allowed(4, 9) || host_kernel_code() < kernel_code(4, 9, 0))
        return 0;
    int fd = program_load_capture(events->maps, PROGRAM_SCRIPT_SAMPLE, MAP_SCRIPT_TIMER_PROGRAMS);
    int err = fd < 0 ? fd : maps_fd(events->maps, MAP_OUTPUT);

    for (size_t i = 0; err >= 0 && i < events->rings.count; i++)
        err = maps_update(events->maps, MAP_OUTPUT, &events->rings.cpus[i].cpu,
                          &events->rings.cpus[i].fd);
    if (err >= 0)
        return fd;
    log_verbose("script frames are read after each sample: %s", error_text());
    file_close(&fd);
    return 0;
}

static int open_rings(struct events *events)
{
    struct events_config *config = &events->config;
    struct rings_config rings = {output_attributes(), -1, config->ring_bytes, TOTAL_RING_BYTES};
    struct perf_event_attr *owner = &rings.owner;

    owner->sample_id_all = owner->task = owner->comm = owner->comm_exec = 1;
    owner->mmap = owner->mmap2 = 1;
    int err = rings_open(&events->rings, &rings);
    if (err)
        return err;
    config->stack_bytes &= ~(sizeof(uint64_t) - 1);
    if (config->stack_bytes > events->rings.size / MIN_STACKS_IN_RING) {
        config->stack_bytes = events->rings.size / MIN_STACKS_IN_RING;
        log_note("The rings are small: %zu bytes of each stack are copied.", config->stack_bytes);
    }
    log_verbose("%zu rings of %zu KiB, %zu bytes of stack", events->rings.count,
                events->rings.size >> 10, config->stack_bytes);
    if (config->stack_bytes &&
        !(events->chunks = calloc(events->rings.count, sizeof(*events->chunks))))
        return error_no_memory();
    if (!config->timer_period_ns)
        return connect_bpf(events);
    events->timers = (struct inherited_events){
        &events->rings,
        {event_timer_attributes(config->timer_period_ns, config->stack_bytes,
                                config->kernel_stacks)},
        .kind_count = 1,
        .may_widen = true,
        .program_fd = load_timer_program(events)};
    return 0;
}

int events_open(struct maps *maps, const struct events_config *config, struct events **opened)
{
    struct events *events = malloc(sizeof(*events));

    if (!events)
        return error_no_memory();
    *events = (struct events){.maps = maps, .config = *config};
    int err = open_rings(events);
    if (err)
        events_close(events);
    else
        *opened = events;
    return err;
}

void events_close(struct events *events)
{
    if (!events)
        return;
    inherited_close(&events->timers);
    table_clear(&events->chosen_timers);
    for (size_t i = 0; i < events->count; i++)
        file_close(&events->outputs[i].stack_fd);
    rings_close(&events->rings);
    free(events->chunks);
    free(events->outputs);
    free(events);
}

int events_fd(const struct events *events)
{
    return events->rings.epoll_fd;
}

int events_add_timers(struct events *events, struct process *process)
{
    return inherited_add(&events->timers, process);
}

uint64_t events_unsampled_ns(struct events *events)
{
    /* Timers on whole CPUs miss no thread, and count idle time too. */
    if (inherited_covers(&events->timers, -1))
        return 0;

    uint64_t counted_ns = inherited_count(&events->timers);
    uint64_t samples = events->received + events->dropped;
    for (size_t i = 0; i < events->rings.count; i++) {
        ssize_t unread = ring_count_unread(&events->rings.cpus[i].ring, PERF_RECORD_SAMPLE);

        if (unread < 0)
            return 0;
        samples += unread;
    }
    uint64_t sampled_ns = samples * events->config.timer_period_ns;
    return counted_ns > sampled_ns ? counted_ns - sampled_ns : 0;
}

/* A thread may have two timers on one CPU: its own and an inherited one. The first to fire counts.
 */
static bool is_second_timer(struct events *events, size_t ring, const struct event *sample,
                            uint64_t id)
{
    const uint64_t key[] = {sample->tid, ring};

    if (inherited_covers(&events->timers, -1))
        return false;
    if (sample->time_ns > events->chosen_ns + TIMER_CHOICE_NS) {
        table_clear(&events->chosen_timers);
        events->chosen_ns = sample->time_ns;
    }
    uint64_t *chosen = table_put(&events->chosen_timers, key, sizeof(key), sizeof(*chosen));
    if (chosen && !*chosen)
        *chosen = id;
    return chosen && *chosen != id;
}

static int take_record(void *context, size_t index, const struct perf_event_header *record)
{
    struct events *events = context;
    struct cpu_output *output = events->outputs ? &events->outputs[index] : NULL;
    uint64_t id = event_sample_id(record), sample_type = EVENT_SAMPLE_TYPE;
    struct event event;

    if (output)
        sample_type = output->stack_fd >= 0 && id == output->stack_id ? events->stack_sample_type
                                                                      : EVENT_SAMPLE_TYPE;
    else if (id != events->rings.cpus[index].id)
        sample_type = events->timers.kinds[0].sample_type;
    event_decode(record, sample_type, &event);
    if (events->chunks)
        script_chunks_take(&events->chunks[index], &event);

    uint64_t received = event.kind == EVENT_RECORD || event.kind == EVENT_SAMPLE;
    uint64_t dropped = event.kind == EVENT_DROPPED ? event.dropped : 0;
    events->received += received;
    events->dropped += dropped;
    if (output)
        output->consumed += received + dropped;
    if (event.kind == EVENT_OTHER ||
        (event.kind == EVENT_SAMPLE && is_second_timer(events, index, &event, id)))
        return 0;
    return events->deliver(events->context, &event);
}

int events_drain(struct events *events, uint64_t until_ns, event_fn deliver, void *context)
{
    events->deliver = deliver;
    events->context = context;
    int err = rings_drain(&events->rings, until_ns, take_record, events);

    for (size_t i = 0; !err && i < events->rings.count; i++) {
        struct cpu_ring *each = &events->rings.cpus[i];

        if (ring_ends_where_it_was_full(&each->ring))
            err = pending_loss_flush(each)
                      ?: rings_drain(&events->rings, until_ns, take_record, events);
    }
    return err;
}

int events_activate(struct events *events, bool active)
{
    size_t next = 0;
    int err = 0;

    if (!active)
        inherited_stop(&events->timers);
    if (!events->outputs)
        return 0;
    /* A CPU that comes online later has no ring, but its aggregates and its losses still count. */
    for (uint32_t cpu = 0; !err && cpu < (uint32_t)host_cpu_limit(); cpu++) {
        struct control offline = {.period = 1, .backlog_step = 1};
        bool has_ring = next < events->count && events->outputs[next].cpu == cpu;
        struct control *control = has_ring ? &events->outputs[next++].control : &offline;

        control->active = active;
        err = maps_update(events->maps, MAP_CONTROL, &cpu, control);
    }
    return err;
}

int events_pace(struct events *events, uint64_t period)
{
    int err = 0;

    for (size_t i = 0; !err && i < events->count; i++) {
        struct cpu_output *output = &events->outputs[i];

        if (output->control.period == period && output->control.consumed == output->consumed)
            continue;
        output->control.period = period;
        output->control.consumed = output->consumed;
        err = maps_update(events->maps, MAP_CONTROL, &output->cpu, &output->control);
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
