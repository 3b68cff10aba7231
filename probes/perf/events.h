/*
 * The events of a run, in time order: BPF's records or a timer's samples, and perf's side-band
 * records of forks, execs, mappings and exits.
 */
#pragma once

#include "probes/bpf/maps.h"
#include "probes/perf/event.h"

struct events;

struct events_config {
    size_t ring_bytes;  /* for each CPU, on a host that has few */
    size_t stack_bytes; /* of user stack to copy; 0: none */
    bool kernel_stacks;
    /* If not 0, the stacks come from timers with this period. */
    uint64_t timer_period_ns;
};

typedef int (*event_fn)(void *context, const struct event *event);

int events_open(struct maps *maps, const struct events_config *config, struct events **opened);
void events_close(struct events *events);

/* Readable when a ring is filling up. */
int events_fd(const struct events *events);

/* Delivers the events up to until_ns, oldest first. Stops at the first error from deliver. */
int events_drain(struct events *events, uint64_t until_ns, event_fn deliver, void *context);

/* Starts a timer in each thread of the process, and in the threads and children that it starts. */
int events_add_timers(struct events *events, struct process *process);
/* The CPU time for which the timers have taken no sample; 0 while a loss may be unreported. */
uint64_t events_unsampled_ns(struct events *events);

/* Lets every program run, or stops them all, and the timers too. */
int events_activate(struct events *events, bool active);
/* Sets the period of adaptive sampling, and tells BPF how far the rings have been read. */
int events_pace(struct events *events, uint64_t period);

/* How many of BPF's records, or of the timers' samples, have been delivered. */
uint64_t events_received(const struct events *events);
/* How many records of any kind the kernel has so far admitted to dropping. */
uint64_t events_dropped(const struct events *events);
