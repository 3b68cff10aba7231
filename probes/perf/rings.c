#include "probes/perf/rings.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "compat/kernel/host.h"
#include "compat/kernel/refusal.h"
#include "compat/util/array.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "probes/perf/event.h"

/* The reader is woken when this part of a ring is full. */
#define WAKE_DIVISOR 8

static void unmap_all(struct rings *rings)
{
    for (size_t i = 0; i < rings->count; i++) {
        ring_unmap(&rings->cpus[i].ring);
        file_close(&rings->cpus[i].fd);
    }
}

/* A failure to map is a positive errno, so that the caller can try a smaller size. */
static int map_all(struct rings *rings, const struct rings_config *config)
{
    struct perf_event_attr attr = config->owner;

    attr.watermark = 1;
    attr.wakeup_watermark = rings->size / WAKE_DIVISOR;
    for (struct cpu_ring *each = rings->cpus; each < array_end(rings->cpus, rings->count); each++) {
        each->fd = perf_open(&attr, config->pid, each->cpu);
        if (each->fd < 0)
            return host_explain(HOST_OPEN_EVENT, -each->fd);
        if (ioctl(each->fd, PERF_EVENT_IOC_ID, &each->id))
            return host_explain(HOST_OPEN_EVENT, errno);
        int err = ring_map(&each->ring, each->fd, rings->size);
        if (err)
            return -err;
        if (epoll_ctl(rings->epoll_fd, EPOLL_CTL_ADD, each->fd,
                      &(struct epoll_event){.events = EPOLLIN}))
            return error_set(errno, "cannot watch a ring: %m; raise fs.epoll.max_user_watches");
    }
    return 0;
}

int rings_open(struct rings *rings, const struct rings_config *config)
{
    size_t page_size = getpagesize(), wanted = config->ring_bytes;
    int limit = host_cpu_limit(), result;

    *rings = (struct rings){.epoll_fd = epoll_create1(EPOLL_CLOEXEC)};
    if (rings->epoll_fd < 0)
        return error_set(errno, "cannot watch the rings: %m; raise the limit on open files");
    rings->cpus = calloc(limit, sizeof(*rings->cpus));
    rings->due = calloc(limit, sizeof(struct cpu_ring *));
    if (!rings->cpus || !rings->due)
        return error_no_memory();
    for (int cpu = 0; cpu < limit; cpu++) {
        if (host_cpu_online(cpu))
            rings->cpus[rings->count++] = (struct cpu_ring){.cpu = cpu, .fd = -1};
    }

    while (wanted > page_size && wanted * rings->count > config->total_bytes)
        wanted /= 2;
    for (rings->size = wanted;; rings->size /= 2) {
        result = map_all(rings, config);
        if ((result != EPERM && result != ENOMEM) || rings->size == page_size)
            break;
        unmap_all(rings);
    }
    if (result > 0)
        return host_explain(HOST_MAP_RING, result);
    if (!result && rings->size < wanted)
        log_note("Locked memory is short (RLIMIT_MEMLOCK): rings of %zu KiB instead of %zu KiB.",
                 rings->size >> 10, wanted >> 10);
    return result;
}

void rings_close(struct rings *rings)
{
    unmap_all(rings);
    file_close(&rings->epoll_fd);
    free(rings->cpus);
    free(rings->due);
}

static bool has_record_by(struct cpu_ring *each, uint64_t until_ns)
{
    if (!each->next && (each->next = ring_peek(&each->ring)))
        each->next_ns = each->next->type == PERF_RECORD_LOST ? 0 : event_time(each->next);
    return each->next && each->next_ns <= until_ns;
}

int rings_drain(struct rings *rings, uint64_t until_ns, ring_record_fn deliver, void *context)
{
    size_t due = 0;

    for (size_t i = 0; i < rings->count; i++) {
        if (has_record_by(&rings->cpus[i], until_ns))
            rings->due[due++] = &rings->cpus[i];
    }
    while (due) {
        size_t oldest = 0;

        for (size_t i = 1; i < due; i++) {
            if (rings->due[i]->next_ns < rings->due[oldest]->next_ns)
                oldest = i;
        }
        struct cpu_ring *each = rings->due[oldest];
        int err = deliver(context, each - rings->cpus, each->next);
        ring_pop(&each->ring, each->next);
        each->next = NULL;
        if (err)
            return err;
        if (!has_record_by(each, until_ns))
            rings->due[oldest] = rings->due[--due];
    }
    return 0;
}
