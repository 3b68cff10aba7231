#include "probes/attach/owner_threads.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "compat/kernel/features.h"
#include "compat/util/error.h"
#include "compat/util/file.h"
#include "probes/perf/ring.h"

/*
 * This event also keeps the thread's inherited events in place. The kernel may swap the events of a
 * thread and its child at a context switch, but only if the child has inherited every one of them.
 */
static void watch(struct owner_thread *owner)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .disabled = 1};

    owner->watch_fd = perf_open(&attr, owner->tid, -1);
    if (owner->watch_fd < 0)
        return;
    void *page = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, owner->watch_fd, 0);
    owner->watch_page = page == MAP_FAILED ? NULL : page;
}

/*
 * Before Linux 4.17, an event that outlives its thread points to freed memory, so its probe may
 * move into whichever process is started next. A timer on a process's CPU clock keeps the memory of
 * its main thread allocated.
 */
static void pin_main_thread(struct owner_threads *owners, struct process *process)
{
    struct sigevent silent = {.sigev_notify = SIGEV_NONE};
    clockid_t clock;

    owners->pinned = !feature_available(FEATURE_UPROBE_PMU) &&
                     clock_getcpuclockid(process_pid(process), &clock) == 0 &&
                     timer_create(clock, &silent, &owners->pin) == 0;
}

int owner_threads_choose(struct owner_threads *owners, struct process *process, size_t limit)
{
    size_t count;
    pid_t *tids;
    int err = process_threads(process, &tids, &count);

    if (err)
        return err;
    owner_threads_clear(owners);
    pin_main_thread(owners, process);
    owners->whole = count <= limit;
    count = owners->whole ? count : limit;
    owners->items = calloc(count, sizeof(*owners->items));
    for (; owners->items && owners->count < count; owners->count++) {
        owners->items[owners->count].tid = tids[owners->count];
        watch(&owners->items[owners->count]);
    }
    free(tids);
    return owners->items ? 0 : error_no_memory();
}

/* /proc is second best: when another thread calls exec, it takes over the main one's id. */
static bool is_gone(const struct owner_thread *owner, struct process *process)
{
    struct pollfd event = {.fd = owner->watch_fd};

    if (!owner->watch_page)
        return !process_thread_alive(process, owner->tid);
    return poll(&event, 1, 0) > 0 && (event.revents & POLLHUP);
}

bool owner_threads_gone(const struct owner_threads *owners, struct process *process)
{
    for (size_t i = 0; i < owners->count; i++) {
        if (!is_gone(&owners->items[i], process))
            return false;
    }
    return true;
}

void owner_threads_clear(struct owner_threads *owners)
{
    for (size_t i = 0; i < owners->count; i++) {
        if (owners->items[i].watch_page)
            munmap(owners->items[i].watch_page, getpagesize());
        file_close(&owners->items[i].watch_fd);
    }
    if (owners->pinned)
        timer_delete(owners->pin);
    free(owners->items);
    *owners = (struct owner_threads){0};
}
