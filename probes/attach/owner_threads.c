#include "probes/attach/owner_threads.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "compat/util/error.h"
#include "compat/util/file.h"
#include "probes/perf/ring.h"

/*
 * The event has a second use. Since it is not inherited, the kernel does not take the events of the
 * thread's children for copies that it may swap with each other at a context switch.
 */
static void watch(struct anchor *anchor)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .disabled = 1};

    anchor->watch_fd = perf_open(&attr, anchor->tid, -1);
    if (anchor->watch_fd < 0)
        return;
    void *page = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, anchor->watch_fd, 0);
    anchor->watch_page = page == MAP_FAILED ? NULL : page;
}

int anchors_choose(struct anchors *anchors, struct process *process, size_t limit)
{
    size_t count;
    pid_t *tids;
    int err = process_threads(process, &tids, &count);

    if (err)
        return err;
    anchors_clear(anchors);
    anchors->whole = count <= limit;
    count = anchors->whole ? count : limit;
    anchors->items = calloc(count, sizeof(*anchors->items));
    for (; anchors->items && anchors->count < count; anchors->count++) {
        anchors->items[anchors->count].tid = tids[anchors->count];
        watch(&anchors->items[anchors->count]);
    }
    free(tids);
    return anchors->items ? 0 : error_no_memory();
}

/* /proc is second best: when another thread calls exec, it takes over the main one's id. */
static bool is_gone(const struct anchor *anchor, struct process *process)
{
    struct pollfd event = {.fd = anchor->watch_fd};

    if (!anchor->watch_page)
        return !process_thread_alive(process, anchor->tid);
    return poll(&event, 1, 0) > 0 && (event.revents & POLLHUP);
}

bool anchors_gone(const struct anchors *anchors, struct process *process)
{
    for (size_t i = 0; i < anchors->count; i++) {
        if (!is_gone(&anchors->items[i], process))
            return false;
    }
    return true;
}

void anchors_clear(struct anchors *anchors)
{
    for (size_t i = 0; i < anchors->count; i++) {
        if (anchors->items[i].watch_page)
            munmap(anchors->items[i].watch_page, getpagesize());
        file_close(&anchors->items[i].watch_fd);
    }
    free(anchors->items);
    *anchors = (struct anchors){0};
}
