#include "probes/perf/ring.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat/kernel/host.h"

int perf_open(struct perf_event_attr *attr, pid_t pid, int cpu)
{
    if (pid > 0 && host_would_spin_on(pid))
        return -EHOSTDOWN;
    attr->size = sizeof(*attr);
    int fd = syscall(SYS_perf_event_open, attr, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int ring_map(struct ring *ring, int fd, size_t size)
{
    size_t page_size = getpagesize();
    uint8_t *joined = malloc(UINT16_MAX);

    if (!joined)
        return -ENOMEM;
    void *page = mmap(NULL, page_size + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED) {
        int err = -errno;

        free(joined);
        return err;
    }
    *ring = (struct ring){
        .page = page, .data = (uint8_t *)page + page_size, .size = size, .joined = joined};
    return 0;
}

void ring_unmap(struct ring *ring)
{
    if (ring->page)
        munmap(ring->page, getpagesize() + ring->size);
    free(ring->joined);
    *ring = (struct ring){0};
}

static void read_head(struct ring *ring)
{
    ring->head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
    if (ring->head - ring->tail + 2 * ring->largest > ring->size)
        ring->full_head = ring->head;
}

const struct perf_event_header *ring_peek(struct ring *ring)
{
    if (ring->tail == ring->head)
        read_head(ring);
    if (ring->tail == ring->head)
        return NULL;

    /* Records are multiples of eight bytes, so a header itself never wraps. */
    size_t offset = ring->tail & (ring->size - 1);
    const struct perf_event_header *record = (const void *)(ring->data + offset);
    size_t before_end = ring->size - offset;
    if (record->size <= before_end)
        return record;
    memcpy(ring->joined, record, before_end);
    memcpy(ring->joined + before_end, ring->data, record->size - before_end);
    return (const void *)ring->joined;
}

void ring_pop(struct ring *ring, const struct perf_event_header *record)
{
    ring->largest = MAX(ring->largest, record->size);
    read_head(ring);
    ring->tail += record->size;
    __atomic_store_n(&ring->page->data_tail, ring->tail, __ATOMIC_RELEASE);
}

bool ring_ends_where_it_was_full(struct ring *ring)
{
    return ring->full_head && ring->tail == ring->full_head && !ring_peek(ring);
}

ssize_t ring_count_unread(struct ring *ring, uint32_t type)
{
    ssize_t count = 0;

    read_head(ring);
    if (ring->full_head && ring->tail <= ring->full_head)
        return -1;
    for (uint64_t at = ring->tail; at != ring->head;) {
        const struct perf_event_header *record = (const void *)(ring->data + at % ring->size);

        count += record->type == type;
        at += record->size;
    }
    return count;
}
