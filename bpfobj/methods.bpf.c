/*
 * Counts calls, and times an interpreter's methods. These nest on a thread, or on a fiber where the
 * runtime has them, so a return belongs to the innermost open call of that owner.
 *
 * To know the fiber, the function that switches stacks is probed at both ends. A fiber leaves by
 * its entry, and later comes back by its return with the same stack pointer. The fiber's id is kept
 * under that pointer in between. A new fiber has no id until its first call.
 */
#include "bpfobj/strings.h"
#include "bpfobj/timing.h"

PROGRAM("kprobe", count)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    uint64_t first = string_intern(&hit, 0);
    uint64_t second = string_intern(&hit, 1);
    count_call(&hit, hit.label, first, second);
    return 0;
}

/* The id of the thread's present fiber, or 0 if it has none yet. The first fiber has the thread's.
 */
INLINE uint64_t owner_find(const struct hit_context *hit)
{
    if (!param(PARAM_FIBERS))
        return hit->tid;
    struct state_key key = thread_key(hit, LABEL_FIBER);
    struct binding *fiber = map_lookup(MAP_SCOPES, &key);
    return fiber ? fiber->id : hit->tid;
}

INLINE void owner_set(const struct hit_context *hit, uint64_t id)
{
    struct state_key key = thread_key(hit, LABEL_FIBER);
    struct binding *fiber = map_lookup(MAP_SCOPES, &key);

    if (fiber)
        fiber->id = id;
    else if (map_insert(MAP_SCOPES, &key, &(struct binding){.id = id}))
        hit_count(hit, COUNTER_UNTIMED);
}

INLINE struct state_key suspended_key(const struct hit_context *hit)
{
    uint64_t position = operand(hit->context, OPERAND_POSITION);

    return (struct state_key){.tgid = hit->tgid, .label = LABEL_SUSPENDED, .position = position};
}

PROGRAM("kprobe", fiber_suspend)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    struct binding fiber = {.id = owner_find(&hit)};
    struct state_key key = suspended_key(&hit);
    if (map_replace(MAP_SCOPES, &key, &fiber))
        hit_count(&hit, COUNTER_UNTIMED);
    owner_set(&hit, 0);
    return 0;
}

PROGRAM("kprobe", fiber_resume)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    struct state_key key = suspended_key(&hit);
    struct binding *fiber = map_lookup(MAP_SCOPES, &key);
    if (!fiber)
        return 0;
    owner_set(&hit, fiber->id);
    map_delete(MAP_SCOPES, &key);
    return 0;
}

PROGRAM("kprobe", method_enter)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    uint64_t first = string_intern(&hit, 0);
    uint64_t second = string_intern(&hit, 1);

    uint64_t owner = owner_find(&hit);
    if (param(PARAM_FIBERS) && !owner) {
        /* An address on its own stack sets it apart from every other live fiber. */
        owner = operand(context, OPERAND_POSITION);
        owner_set(&hit, owner);
    }
    struct open_call call = {
        .strings = {first, second}, .owner = owner, .check = operand(context, OPERAND_STRING + 1)};
    struct state_key key = scope_of_owner(&hit, owner);
    key.position = call_open(&hit, &call);
    if (!key.position)
        return 0;

    /* Entries above the owner's depth mean nothing, so one that was kept is simply overwritten. */
    struct open_call *spare = map_lookup(MAP_OPEN_CALLS, &key);
    if (spare) {
        call.kept = spare->kept;
        call.start_ns = helper_time_ns();
        *spare = call;
        hit_count(&hit, COUNTER_ENTERED);
    } else {
        call.kept = entry_keep(&hit);
        call_start(&hit, &key, &call);
    }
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
    struct state_key key = scope_of_owner(&hit, owner_find(&hit));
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
