/*
 * Counts calls, and times those that nest.
 *
 * Each call has an owner: the thread or coroutine whose stack it is on. A scope adds up the
 * time that finished calls have covered, so what it gains while a call runs was spent in calls
 * inside that one. There are two kinds:
 *
 * - The owner's scope takes all its calls. A call's duration less the gain is its self time.
 * - A method's scope takes one method's calls. A call's duration less the gain counts recursion
 *   once.
 *
 * A call that never returns adds nothing to either, and so spoils no other call's time.
 */
#pragma once

#include "bpfobj/aggregate.h"
#include "bpfobj/bucket.h"

INLINE struct aggregate *aggregate_of_method(const struct hit_context *hit, uint32_t label,
                                             uint64_t first, uint64_t second, uint32_t detail)
{
    struct aggregate_key key = aggregate_key_for(hit, label);

    key.detail = detail;
    key.parts[0] = first;
    key.parts[1] = second;
    return aggregate_find(MAP_AGGREGATES, &key);
}

INLINE int count_call(const struct hit_context *hit, uint32_t label, uint64_t first,
                      uint64_t second)
{
    struct aggregate *aggregate = aggregate_of_method(hit, label, first, second, 0);

    if (!aggregate) {
        hit_count(hit, COUNTER_MAP_FULL);
        return 0;
    }
    /* User space can name the method only while the process lives, so it hears of it at once. */
    if (param(PARAM_NAMES_LATER) && !aggregate->fields[FIELD_CALLS]) {
        struct method_record record = {hit_header(hit, hit->site), {first, second}};

        hit_send(hit, MAP_OUTPUT, &record);
    }
    atomic_add(aggregate, fields[FIELD_CALLS], 1);
    hit_count(hit, COUNTER_AGGREGATED);
    return 1;
}

INLINE void count_return(const struct hit_context *hit, uint32_t label,
                         const struct open_call *call, uint64_t duration_ns, uint64_t time_ns,
                         uint64_t self_ns)
{
    uint32_t detail = param(PARAM_HISTOGRAM) ? bucket_of(duration_ns) + 1 : 0;
    struct aggregate *aggregate =
        aggregate_of_method(hit, label, call->strings[0], call->strings[1], detail);

    hit_count(hit, COUNTER_LEFT);
    if (!aggregate) {
        hit_count(hit, COUNTER_UNTIMED);
        return;
    }
    atomic_add(aggregate, fields[FIELD_TIME], time_ns);
    atomic_add(aggregate, fields[FIELD_SELF_TIME], self_ns);
    if (param(PARAM_HISTOGRAM)) {
        atomic_add(aggregate, fields[FIELD_RETURNS], 1);
        if (duration_ns > aggregate->max)
            aggregate->max = duration_ns;
    }
}

INLINE struct state_key scope_of_owner(const struct hit_context *hit, uint64_t owner)
{
    return (struct state_key){.tgid = hit->tgid, .label = LABEL_OWNER, .owner = owner};
}

INLINE struct state_key scope_of_method(const struct hit_context *hit, const struct open_call *call)
{
    return (struct state_key){.tgid = hit->tgid,
                              .label = hit->label,
                              .owner = call->owner,
                              .position = call->strings[0] * 3 + call->strings[1]};
}

/*
 * Whether a new map entry may stay for later calls, which saves each of them an insertion and a
 * deletion. Nothing removes such an entry when its thread ends, so their number is limited.
 */
INLINE int entry_keep(const struct hit_context *hit)
{
    if (hit->counters->kept >= param(PARAM_KEEP))
        return 0;
    hit->counters->kept++;
    return 1;
}

/* Notes the scope's time so far. Returns the call's depth in it, or 0 if the map is full. */
INLINE uint64_t scope_enter(const struct hit_context *hit, const struct state_key *key,
                            uint64_t *covered_ns, uint32_t *opened)
{
    struct scope *scope = map_lookup(MAP_SCOPES, key);

    if (scope) {
        *covered_ns = scope->covered_ns;
        return ++scope->depth;
    }
    struct scope fresh = {.depth = 1};
    *opened = !entry_keep(hit);
    return map_insert(MAP_SCOPES, key, &fresh) ? 0 : 1;
}

/* The part of duration_ns that no call inside this one has covered. */
INLINE uint64_t scope_leave(const struct state_key *key, struct scope *known, uint64_t covered_ns,
                            uint32_t opened, uint64_t duration_ns)
{
    struct scope *scope = known ? known : map_lookup(MAP_SCOPES, key);

    if (!scope)
        return duration_ns;
    uint64_t inside_ns = scope->covered_ns - covered_ns;
    uint64_t own_ns = inside_ns > duration_ns ? 0 : duration_ns - inside_ns;
    scope->covered_ns += own_ns;
    scope->depth--;
    if (opened)
        map_delete(MAP_SCOPES, key);
    return own_ns;
}

/* Counts the call and enters its scopes. Returns its depth on its owner; 0 if it is untimed. */
INLINE uint64_t call_open(const struct hit_context *hit, struct open_call *call)
{
    if (!count_call(hit, hit->label, call->strings[0], call->strings[1]))
        return 0;

    struct state_key key = scope_of_owner(hit, call->owner);
    uint64_t depth = scope_enter(hit, &key, &call->owner_covered_ns, &call->opened_owner);
    if (!depth) {
        hit_count(hit, COUNTER_UNTIMED);
        return 0;
    }
    key = scope_of_method(hit, call);
    if (!scope_enter(hit, &key, &call->method_covered_ns, &call->opened_method))
        hit_count(hit, COUNTER_UNTIMED);
    return depth;
}

/* An entry that was kept after an earlier call is written over, which is quicker than a new one. */
INLINE void call_start(const struct hit_context *hit, const struct state_key *key,
                       struct open_call *call, const int may_keep)
{
    struct open_call *spare = may_keep ? map_lookup(MAP_OPEN_CALLS, key) : 0;

    if (spare) {
        call->kept = spare->kept;
        call->start_ns = helper_time_ns();
        *spare = *call;
        hit_count(hit, COUNTER_ENTERED);
        return;
    }
    call->kept = may_keep && entry_keep(hit);
    call->start_ns = helper_time_ns();
    if (map_replace(MAP_OPEN_CALLS, key, call))
        hit_count(hit, COUNTER_UNTIMED);
    else
        hit_count(hit, COUNTER_ENTERED);
}

/* owner is the scope of the call's owner, or NULL if that has not been looked up. */
INLINE void call_close(const struct hit_context *hit, const struct open_call *call,
                       struct scope *owner)
{
    uint64_t duration_ns = param(PARAM_ABANDONS) ? 0 : helper_time_ns() - call->start_ns;
    struct state_key key = scope_of_method(hit, call);
    uint64_t time_ns =
        scope_leave(&key, 0, call->method_covered_ns, call->opened_method, duration_ns);

    key = scope_of_owner(hit, call->owner);
    uint64_t self_ns =
        scope_leave(&key, owner, call->owner_covered_ns, call->opened_owner, duration_ns);
    if (param(PARAM_ABANDONS))
        hit_count(hit, COUNTER_ABANDONED);
    else
        count_return(hit, hit->label, call, duration_ns, time_ns, self_ns);
}
