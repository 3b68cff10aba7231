/* Plain perf events on every thread of some processes, later ones too, read as one stream. */
#pragma once

#include "probes/perf/inherited.h"

struct thread_events;

struct thread_record {
    const struct perf_event_header *header;
    pid_t pid, tid;
    uint64_t time_ns;
    const uint8_t *raw; /* of a sample: the tracepoint's data */
    uint32_t raw_size;
};

typedef void (*thread_record_fn)(void *context, const struct thread_record *record);

/* kinds says what to count or report; the layout of records and the clock are set here. */
int thread_events_open(const struct perf_event_attr *kinds, size_t count, size_t ring_bytes,
                       struct thread_events **events);
/* Children forked later are always included. NULL is the whole host. Repeats do no harm. */
int thread_events_add(struct thread_events *events, struct process *process);
/* True if this pid was given to thread_events_add(). */
bool thread_events_added(const struct thread_events *events, pid_t pid);
/* Readable when a ring is filling up. */
int thread_events_fd(const struct thread_events *events);

/* Delivers each record up to now once, in time order, and returns that moment. */
uint64_t thread_events_drain(struct thread_events *events, thread_record_fn deliver, void *context);
/* No record is missing between this moment and the last one delivered. */
uint64_t thread_events_whole_since(const struct thread_events *events);

void thread_events_stop(struct thread_events *events);
/* Samples of the first kind, a tracepoint, that found their ring full. Exact once stopped. */
uint64_t thread_events_lost(struct thread_events *events);
void thread_events_close(struct thread_events *events);
