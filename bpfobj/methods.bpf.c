/*
 * Counts calls, and times the methods for which a runtime has USDT probes. These nest on a thread,
 * so a return belongs to the innermost open call there.
 */
#include "bpfobj/strings.h"
#include "bpfobj/timing.h"

PROGRAM("kprobe", count)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    uint64_t first = method_name_part(&hit, 0);
    uint64_t second = method_name_part(&hit, 1);
    count_call(&hit, hit.label, first, second);
    return 0;
}

PROGRAM("kprobe", method_enter)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    uint64_t first = string_intern(&hit, 0);
    uint64_t second = string_intern(&hit, 1);

    struct open_call call = {.strings = {first, second},
                             .owner = hit.tid,
                             .check = operand(context, OPERAND_STRING + 1)};
    struct state_key key = scope_of_owner(&hit, hit.tid);
    key.position = call_open(&hit, &call);
    /* Entries above the thread's depth mean nothing, so they need not be removed. */
    if (key.position)
        call_start(&hit, &key, &call, 1);
    return 0;
}

/*
 * How many calls inside the one that returns may have ended without firing their probe. That
 * happens when an exception leaves methods that HotSpot's C1 has inlined, and it inlines up to nine
 * deep.
 */
#define MISSED_LEAVES 12

PROGRAM("kprobe", method_leave)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    struct state_key key = scope_of_owner(&hit, hit.tid);
    struct scope *owner = map_lookup(MAP_SCOPES, &key);
    if (!owner)
        return 0;

    uint64_t check = operand(context, OPERAND_STRING + 1);
    struct open_call *call;
    key.position = owner->depth;
    UNROLL
    for (int i = 0; i <= MISSED_LEAVES; i++) {
        call = map_lookup(MAP_OPEN_CALLS, &key);
        if (!call) {
            /* The map had no room for it. */
            owner->depth -= i == 0 && key.position;
            return 0;
        }
        if (call->check == check)
            goto found;
        key.position--;
    }
    return 0;
found:
    owner->depth = key.position;
    call_close(&hit, call, owner);
    if (!call->kept)
        map_delete(MAP_OPEN_CALLS, &key);
    return 0;
}
