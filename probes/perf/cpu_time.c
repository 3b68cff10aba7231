#include "probes/perf/cpu_time.h"

#include <stdlib.h>

#include "compat/util/clock.h"
#include "compat/util/error.h"
#include "probes/perf/cpu_history.h"
#include "probes/perf/thread_events.h"

enum {
    RING_BYTES = 512 << 10,
};

struct cpu_watch {
    struct thread_events *events;
    struct cpu_history *history;
    uint64_t since_ns, drained_ns;
};

int cpu_watch_open(struct cpu_watch **watch)
{
    const struct perf_event_attr switches = {.type = PERF_TYPE_SOFTWARE,
                                             .config = PERF_COUNT_SW_DUMMY,
                                             .exclude_kernel = 1,
                                             .context_switch = 1,
                                             .task = 1};
    struct cpu_watch *made = calloc(1, sizeof(*made));

    if (!made)
        return error_no_memory();
    made->since_ns = UINT64_MAX;
    made->history = cpu_history_new();
    int err = made->history ? thread_events_open(&switches, 1, RING_BYTES, &made->events)
                            : error_no_memory();
    if (err) {
        cpu_watch_close(made);
        return err;
    }
    *watch = made;
    return 0;
}

int cpu_watch_add(struct cpu_watch *watch, struct process *process)
{
    int err = thread_events_add(watch->events, process);

    if (!err && watch->since_ns == UINT64_MAX)
        watch->since_ns = clock_now_ns();
    return err;
}

int cpu_watch_fd(const struct cpu_watch *watch)
{
    return thread_events_fd(watch->events);
}

static void take_record(void *history, const struct thread_record *record)
{
    uint32_t type = record->header->type;

    /* The idle task, a thread that is being reaped, or one outside this pid namespace. */
    if (record->tid <= 0)
        return;
    if (type == PERF_RECORD_EXIT)
        cpu_history_exit(history, record->tid);
    else if (type != PERF_RECORD_SWITCH && type != PERF_RECORD_SWITCH_CPU_WIDE)
        return;
    else if (record->header->misc & PERF_RECORD_MISC_SWITCH_OUT)
        cpu_history_switch_out(history, record->tid, record->time_ns);
    else
        cpu_history_switch_in(history, record->tid, record->time_ns);
}

void cpu_watch_drain(struct cpu_watch *watch)
{
    watch->drained_ns = thread_events_drain(watch->events, take_record, watch->history);
}

bool cpu_watch_between(struct cpu_watch *watch, pid_t tid, uint64_t start_ns, uint64_t end_ns,
                       uint64_t *on_cpu_ns)
{
    if (end_ns > watch->drained_ns)
        cpu_watch_drain(watch);
    return tid > 0 && start_ns >= watch->since_ns &&
           start_ns >= thread_events_whole_since(watch->events) &&
           cpu_history_between(watch->history, tid, start_ns, end_ns, on_cpu_ns);
}

void cpu_watch_close(struct cpu_watch *watch)
{
    if (!watch)
        return;
    thread_events_close(watch->events);
    cpu_history_free(watch->history);
    free(watch);
}
