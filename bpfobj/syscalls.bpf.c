/*
 * Counts and times system calls on the raw_syscalls tracepoints (Linux 4.7). The programs return 1,
 * because 0 would hide the event from every other user of the tracepoint.
 */
#include "bpfobj/tally.h"

#define SYSCALL_EXIT 60
#define SYSCALL_EXIT_GROUP 231

struct syscall_event {
    uint64_t common;
    uint64_t number;
};

INLINE struct place syscall_place(const struct hit_context *hit)
{
    return (struct place){.tgid = hit->tgid, .label = LABEL_SYSCALL, .owner = hit->tid};
}

PROGRAM("tracepoint", syscall_enter)
{
    uint64_t number = ((const struct syscall_event *)context)->number;
    struct hit_context hit;

    if (!hit_begin(&hit, context) || !tally_call(&hit, AGGREGATE_SYSCALL, number, 0))
        return 1;
    if (!param(PARAM_TIMED) || number == SYSCALL_EXIT || number == SYSCALL_EXIT_GROUP)
        return 1;

    struct place place = syscall_place(&hit);
    struct open_call frame = {.strings = {number}};
    frame_start(&hit, &place, &frame);
    return 1;
}

PROGRAM("tracepoint", syscall_leave)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 1;
    struct place place = syscall_place(&hit);
    struct open_call *frame = map_lookup(MAP_OPEN_CALLS, &place);
    if (!frame)
        return 1;
    uint64_t duration_ns = helper_time_ns() - frame->start_ns;
    tally_return(&hit, AGGREGATE_SYSCALL, frame, duration_ns, duration_ns, duration_ns);
    map_delete(MAP_OPEN_CALLS, &place);
    return 1;
}
