/* One ring for each CPU, read as one stream in time order. */
#pragma once

#include "probes/perf/ring.h"

struct cpu_ring {
    int cpu, fd;
    uint64_t id; /* in the samples of the event that owns it */
    struct ring ring;
    const struct perf_event_header *next; /* peeked at, and not yet delivered */
    uint64_t next_ns;
};

struct rings {
    struct cpu_ring *cpus; /* those that are online */
    size_t count;
    size_t size;  /* of each */
    int epoll_fd; /* readable when a ring is filling up */
    struct cpu_ring **due;
};

struct rings_config {
    struct perf_event_attr owner; /* the event that each ring belongs to */
    pid_t pid;                    /* that the owner watches; -1 for every process */
    size_t ring_bytes;            /* of each ring, on a host with few CPUs */
    size_t total_bytes;           /* of all rings, at most */
};

/* Rings are smaller than asked if locked memory is short. Close them even after a failure. */
int rings_open(struct rings *rings, const struct rings_config *config);
void rings_close(struct rings *rings);

/* index is that of the ring in cpus. */
typedef int (*ring_record_fn)(void *context, size_t index, const struct perf_event_header *record);

/*
 * Delivers the records up to until_ns, oldest first, and stops at the first error. A record of a
 * loss comes as soon as all before it in its ring are read, since that is when the loss began.
 */
int rings_drain(struct rings *rings, uint64_t until_ns, ring_record_fn deliver, void *context);
