/* Counts calls, and times the methods of an interpreter, which nest on a thread. */
#include "bpfobj/strings.h"
#include "bpfobj/tally.h"

PROGRAM("kprobe", count)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    uint64_t first = string_intern(&hit, 0);
    uint64_t second = string_intern(&hit, 1);
    tally_call(&hit, hit.label, first, second);
    return 0;
}

PROGRAM("kprobe", method_enter)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    uint64_t first = string_intern(&hit, 0);
    uint64_t second = string_intern(&hit, 1);

    struct open_call frame = {.strings = {first, second},
                              .owner = hit.tid,
                              .check = operand(context, OPERAND_STRING + 1)};
    struct place place = scope_of_owner(&hit, hit.tid);
    place.position = frame_open(&hit, &frame);
    if (!place.position)
        return 0;

    /* Frames above the thread's depth mean nothing, so one that was kept is simply written over. */
    struct open_call *spare = map_lookup(MAP_OPEN_CALLS, &place);
    if (spare) {
        frame.kept = spare->kept;
        frame.start_ns = helper_time_ns();
        *spare = frame;
        hit_count(&hit, COUNTER_ENTERED);
    } else {
        frame.kept = entry_keep(&hit);
        frame_start(&hit, &place, &frame);
    }
    return 0;
}

/*
 * How many methods on top of the one that returns may have ended without their probe. An exception
 * ends those that HotSpot's C1 has inlined in that way, and it inlines nine deep.
 */
#define MISSED_LEAVES 12

PROGRAM("kprobe", method_leave)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    struct place place = scope_of_owner(&hit, hit.tid);
    struct scope *thread = map_lookup(MAP_SCOPES, &place);
    if (!thread)
        return 0;

    uint64_t check = operand(context, OPERAND_STRING + 1);
    struct open_call *frame;
    place.position = thread->depth;
    UNROLL
    for (int i = 0; i <= MISSED_LEAVES; i++) {
        frame = map_lookup(MAP_OPEN_CALLS, &place);
        if (!frame) {
            /* The map had no room for it. */
            thread->depth -= i == 0 && place.position;
            return 0;
        }
        if (frame->check == check)
            goto found;
        place.position--;
    }
    return 0;
found:
    thread->depth = place.position;
    frame_close(&hit, frame, thread);
    if (!frame->kept)
        map_delete(MAP_OPEN_CALLS, &place);
    return 0;
}
