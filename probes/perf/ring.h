/* One perf event's ring buffer. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct ring {
    struct perf_event_mmap_page *page;
    uint8_t *data;
    size_t size; /* a power of two */
    uint64_t head, tail;
    uint8_t *joined;    /* holds a record that wraps around the end */
    size_t largest;     /* of the records so far */
    uint64_t full_head; /* the head when the ring was last seen nearly full, or 0 */
};

/* perf_event_open(2), close-on-exec. A descriptor or a negative errno, with no error text. */
int perf_open(struct perf_event_attr *attr, pid_t pid, int cpu);

/* size is a power of two, a page or more. A negative errno, with no error text. */
int ring_map(struct ring *ring, int fd, size_t size);
void ring_unmap(struct ring *ring);

/* The oldest record, valid until ring_pop(), or NULL. */
const struct perf_event_header *ring_peek(struct ring *ring);
void ring_pop(struct ring *ring, const struct perf_event_header *record);

/* True if every record has been popped, and none has come since the ring was full. */
bool ring_ends_where_it_was_full(struct ring *ring);
/*
 * How many records of this type have not been popped. -1 while some may have been dropped without
 * a word: the kernel reports a loss only with the next record that fits.
 */
ssize_t ring_count_unread(struct ring *ring, uint32_t type);
