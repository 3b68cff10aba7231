/*
 * A queue of probes to take out of the kernel, at a pace that lets other tracers work.
 *
 * Closing the last perf event of a probe waits for RCU grace periods, some tens of milliseconds,
 * while it holds the kernel's event_mutex. Every other tracer needs that lock, and so does each
 * fork of a process with inherited events. Such probes are therefore closed a few at a time, with
 * pauses. Links take no such lock, and share their grace periods if they are closed together.
 */
#pragma once

#include "probes/attach/probe_set.h"

/* In the order in which they are removed. */
enum removal_class {
    REMOVAL_LINK,
    REMOVAL_FIRING,    /* a perf event whose probe fires until it is closed */
    REMOVAL_WITHDRAWN, /* a keeper event, whose probe has left its targets already */
};

/* A descriptor that it lacks is -1. */
struct removal {
    enum removal_class class;
    int event_fd; /* the last descriptor of the link or the perf event */
    /* Closed last: Linux 4.5 would free a program that its probe is still running. */
    int program_fd, file_fd;
    unsigned definition; /* its number in tracefs, or 0 */
    enum probe_kind kind;
};

/* A zeroed queue is empty. */
struct removals {
    struct removal *items;
    size_t count;
    uint64_t pause_until_ns;
};

/* Takes over the descriptors. */
void removals_add(struct removals *queue, const struct removal *removal);
/* Whether any event is still open. A definition that someone else is using does not count. */
bool removals_pending(const struct removals *queue);
/* Removes one batch, after what is left of the pause since the last. */
void removals_step(struct removals *queue);
/* Removes everything, and leaves the queue empty. */
void removals_finish(struct removals *queue);
