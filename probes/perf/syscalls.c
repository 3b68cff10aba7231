#include "probes/perf/syscalls.h"

#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "compat/kernel/trace_events.h"
#include "compat/util/error.h"
#include "compat/util/table.h"
#include "probes/perf/thread_events.h"

enum {
    RING_BYTES = 4 << 20,
    /* The number, six arguments and perf's padding end the data; what precedes them varies. */
    NUMBER_FROM_END = 7 * sizeof(long) + 4,
};

struct syscall_watch {
    struct thread_events *events;
    bool timed, descendants;
    uint16_t enter_tracepoint;
    struct table calls; /* tid -> struct open_call */
    /* Of the drain in progress. */
    uint64_t since_ns;
    const struct syscall_sink *sink;
};

struct open_call {
    long number;
    uint64_t start_ns;
};

int syscall_watch_open(bool timed, bool descendants, struct syscall_watch **watch)
{
    static const char *const names[] = {"sys_enter", "sys_exit"};
    struct perf_event_attr kinds[INHERITED_MAX_KINDS];
    size_t count = timed ? 2 : 1;

    for (size_t i = 0; i < count; i++) {
        int id = tracefs_event_id("raw_syscalls", names[i]);

        if (id < 0)
            return id;
        kinds[i] = (struct perf_event_attr){
            .type = PERF_TYPE_TRACEPOINT, .config = id, .sample_period = 1};
    }
    struct syscall_watch *made = malloc(sizeof(*made));
    if (!made)
        return error_no_memory();
    *made = (struct syscall_watch){
        .timed = timed, .descendants = descendants, .enter_tracepoint = kinds[0].config};
    int err = thread_events_open(kinds, count, RING_BYTES, &made->events);
    if (err) {
        free(made);
        return err;
    }
    *watch = made;
    return 0;
}

int syscall_watch_add(struct syscall_watch *watch, struct process *process)
{
    return thread_events_add(watch->events, process);
}

int syscall_watch_fd(const struct syscall_watch *watch)
{
    return thread_events_fd(watch->events);
}

static void enter_call(struct syscall_watch *watch, const struct thread_record *record)
{
    long number;

    memcpy(&number, record->raw + record->raw_size - NUMBER_FROM_END, sizeof(number));
    watch->sink->entered(watch->sink->context, number);
    if (!watch->timed || number == SYS_exit || number == SYS_exit_group)
        return;
    struct open_call *call =
        table_put(&watch->calls, &record->tid, sizeof(record->tid), sizeof(*call));
    if (call)
        *call = (struct open_call){number, record->time_ns};
}

static void leave_call(struct syscall_watch *watch, const struct thread_record *record)
{
    struct open_call *call = table_get(&watch->calls, &record->tid, sizeof(record->tid));

    if (!call)
        return;
    /* Across lost records, this could be the end of a later call. */
    if (call->start_ns >= thread_events_whole_since(watch->events))
        watch->sink->returned(watch->sink->context, call->number, record->time_ns - call->start_ns);
    table_remove(&watch->calls, call);
}

static void take_record(void *context, const struct thread_record *record)
{
    struct syscall_watch *watch = context;
    uint16_t tracepoint;

    if (!record->raw || record->time_ns < watch->since_ns)
        return;
    if (!watch->descendants && !thread_events_added(watch->events, record->pid))
        return;
    memcpy(&tracepoint, record->raw, sizeof(tracepoint));
    if (tracepoint != watch->enter_tracepoint)
        leave_call(watch, record);
    else if (record->raw_size >= NUMBER_FROM_END)
        enter_call(watch, record);
}

void syscall_watch_drain(struct syscall_watch *watch, uint64_t since_ns,
                         const struct syscall_sink *sink)
{
    watch->since_ns = since_ns;
    watch->sink = sink;
    thread_events_drain(watch->events, take_record, watch);
}

void syscall_watch_stop(struct syscall_watch *watch)
{
    thread_events_stop(watch->events);
}

uint64_t syscall_watch_lost(struct syscall_watch *watch)
{
    return thread_events_lost(watch->events);
}

void syscall_watch_close(struct syscall_watch *watch)
{
    if (!watch)
        return;
    thread_events_close(watch->events);
    table_clear(&watch->calls);
    free(watch);
}
