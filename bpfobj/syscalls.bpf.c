/*
 * Counts and times system calls on the raw_syscalls tracepoints (Linux 4.7). The programs return 1,
 * because 0 would hide the event from every other user of the tracepoint.
 */
#include "bpfobj/timing.h"

#define SYSCALL_EXIT 60
#define SYSCALL_EXIT_GROUP 231

struct syscall_event {
    uint64_t common;
    uint64_t number;
};

PROGRAM("tracepoint", syscall_enter)
{
    uint64_t number = ((const struct syscall_event *)context)->number;
    struct hit_context hit;

    if (!hit_begin(&hit, context) || !count_call(&hit, AGGREGATE_SYSCALL, number, 0))
        return 1;
    if (!param(PARAM_TIMED) || number == SYSCALL_EXIT || number == SYSCALL_EXIT_GROUP)
        return 1;

    struct state_key key = thread_key(&hit, LABEL_SYSCALL);
    struct open_call call = {.strings = {number}};
    call_start(&hit, &key, &call, 0);
    return 1;
}

PROGRAM("tracepoint", syscall_leave)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 1;
    struct state_key key = thread_key(&hit, LABEL_SYSCALL);
    struct open_call *call = map_lookup(MAP_OPEN_CALLS, &key);
    if (!call)
        return 1;
    uint64_t duration_ns = helper_time_ns() - call->start_ns;
    count_return(&hit, AGGREGATE_SYSCALL, call, duration_ns, duration_ns, duration_ns);
    map_delete(MAP_OPEN_CALLS, &key);
    return 1;
}
