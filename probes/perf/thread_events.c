#include "probes/perf/thread_events.h"

#include <stdlib.h>

#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "probes/perf/event.h"

enum {
    TOTAL_RING_BYTES = 32 << 20,
    LONGEST_RECORD = 256,
};

/* What a tracepoint's sample holds after its header. */
struct tracepoint_sample {
    uint64_t event_id;
    uint32_t pid, tid;
    uint64_t time_ns;
    uint32_t raw_size;
    uint16_t tracepoint; /* the start of the raw data */
};

/* What ends every other record. */
struct trailer {
    uint32_t pid, tid;
    uint64_t time_ns, event_id;
};

struct ring_state {
    uint64_t full_at; /* the head, when the ring was last found full */
    struct tracepoint_sample last;
};

struct thread_events {
    struct rings rings;
    struct ring_state *states;
    struct inherited_events inherited;
    uint64_t whole_since_ns, first_kind_samples;
    bool stopped, overflowed;

    /* Of the drain in progress. */
    thread_record_fn deliver;
    void *context;
};

static struct perf_event_attr with_layout(struct perf_event_attr attr)
{
    attr.sample_type = attr.type == PERF_TYPE_TRACEPOINT ? EVENT_SAMPLE_TYPE : EVENT_STAMP;
    attr.sample_id_all = 1;
    attr.use_clockid = 1;
    attr.clockid = CLOCK_MONOTONIC;
    return attr;
}

int thread_events_open(const struct perf_event_attr *kinds, size_t count, size_t ring_bytes,
                       struct thread_events **events)
{
    /* The rings belong to idle events on oldtrace itself, so they outlive the target's threads. */
    const struct perf_event_attr owner = {.type = PERF_TYPE_SOFTWARE,
                                          .config = PERF_COUNT_SW_DUMMY,
                                          .exclude_kernel = 1,
                                          .disabled = 1};
    const struct rings_config config = {with_layout(owner), 0, ring_bytes, TOTAL_RING_BYTES};
    struct thread_events *made = calloc(1, sizeof(*made));

    if (!made)
        return error_no_memory();
    made->inherited = (struct inherited_events){&made->rings, .kind_count = count,
                                                .may_widen = kinds[0].type != PERF_TYPE_TRACEPOINT};
    for (size_t i = 0; i < count; i++)
        made->inherited.kinds[i] = with_layout(kinds[i]);
    int err = rings_open(&made->rings, &config);
    if (!err && !(made->states = calloc(made->rings.count, sizeof(*made->states))))
        err = error_no_memory();
    if (err)
        thread_events_close(made);
    else
        *events = made;
    return err;
}

int thread_events_add(struct thread_events *events, struct process *process)
{
    return inherited_add(&events->inherited, process);
}

bool thread_events_added(const struct thread_events *events, pid_t pid)
{
    return inherited_covers(&events->inherited, pid);
}

int thread_events_fd(const struct thread_events *events)
{
    return events->rings.epoll_fd;
}

static void note_gap(struct thread_events *events, uint64_t until_ns)
{
    events->overflowed = true;
    if (until_ns > events->whole_since_ns)
        events->whole_since_ns = until_ns;
}

/* A thread with events of its own and inherited ones reports each hit through both, in a row. */
static bool is_echo(struct ring_state *state, const struct tracepoint_sample *sample)
{
    if (sample->tid == state->last.tid && sample->tracepoint == state->last.tracepoint)
        return sample->event_id != state->last.event_id;
    state->last = *sample;
    return false;
}

static int take_record(void *context, size_t index, const struct perf_event_header *header)
{
    struct thread_events *events = context;
    struct ring_state *state = &events->states[index];
    const struct tracepoint_sample *sample = (const void *)(header + 1);
    const struct trailer *trailer =
        (const struct trailer *)((const char *)header + header->size) - 1;

    if (header->type == PERF_RECORD_SAMPLE) {
        const struct thread_record record = {header,
                                             sample->pid,
                                             sample->tid,
                                             sample->time_ns,
                                             (const uint8_t *)&sample->tracepoint,
                                             sample->raw_size};

        events->first_kind_samples += sample->tracepoint == events->inherited.kinds[0].config;
        if (!is_echo(state, sample))
            events->deliver(events->context, &record);
    } else if (header->type == PERF_RECORD_LOST) {
        note_gap(events, trailer->time_ns);
    } else {
        events->deliver(events->context, &(struct thread_record){header, trailer->pid, trailer->tid,
                                                                 .time_ns = trailer->time_ns});
    }
    if (events->rings.cpus[index].ring.tail + header->size == state->full_at)
        note_gap(events, clock_now_ns());
    return 0;
}

uint64_t thread_events_drain(struct thread_events *events, thread_record_fn deliver, void *context)
{
    /* Whatever a thread did before a record that is older than this is in the rings already. */
    uint64_t horizon_ns = clock_now_ns();

    /* The kernel reports a loss only with the next record that fits, which may never come. */
    for (size_t i = 0; i < events->rings.count; i++) {
        const struct ring *ring = &events->rings.cpus[i].ring;
        uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);

        if (head - ring->tail > ring->size - LONGEST_RECORD)
            events->states[i].full_at = head;
    }
    events->deliver = deliver;
    events->context = context;
    rings_drain(&events->rings, horizon_ns, take_record, events);
    return horizon_ns;
}

uint64_t thread_events_whole_since(const struct thread_events *events)
{
    return events->whole_since_ns;
}

void thread_events_stop(struct thread_events *events)
{
    inherited_stop(&events->inherited);
    events->stopped = true;
}

/* Samples of the first kind that wait in a ring. They are counted on a copy, which consumes none.
 */
static uint64_t count_waiting(const struct thread_events *events, struct cpu_ring *each)
{
    const struct perf_event_header *header;
    struct ring copy = each->ring;
    uint64_t count = 0;

    /* The copy shares the buffer that holds a record which wraps around. */
    each->next = NULL;
    for (; (header = ring_peek(&copy)); copy.tail += header->size) {
        const struct tracepoint_sample *sample = (const void *)(header + 1);

        count += header->type == PERF_RECORD_SAMPLE &&
                 sample->tracepoint == events->inherited.kinds[0].config;
    }
    return count;
}

uint64_t thread_events_lost(struct thread_events *events)
{
    if (!events->overflowed && !events->stopped)
        return 0;

    uint64_t happened = inherited_count(&events->inherited), received = events->first_kind_samples;
    for (size_t i = 0; i < events->rings.count; i++)
        received += count_waiting(events, &events->rings.cpus[i]);
    return happened > received ? happened - received : 0;
}

void thread_events_close(struct thread_events *events)
{
    if (!events)
        return;
    inherited_close(&events->inherited);
    rings_close(&events->rings);
    free(events->states);
    free(events);
}
