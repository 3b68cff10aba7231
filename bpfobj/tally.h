/*
 * Sums in MAP_AGGREGATES, and the timing of calls that nest.
 *
 * A scope adds up the time that finished calls have covered. What it gained while a call ran was
 * covered by calls inside that one. Taking the gain off gives self time (the owner's scope), or a
 * time in which recursion counts once (the method's scope). A return that never comes spoils
 * nothing.
 */
#pragma once

#include "bpfobj/bucket.h"
#include "bpfobj/hit.h"

INLINE struct aggregate_key aggregate_key_for(const struct hit_context *hit, uint32_t id)
{
    return (struct aggregate_key){
        .tgid = hit->tgid, .id = id, .shard = helper_cpu() % AGGREGATE_SHARDS};
}

/* NULL if the map is full. Entries are never reset, which would lose concurrent adds. */
INLINE struct aggregate *aggregate_find(const struct aggregate_key *key)
{
    struct aggregate *aggregate = map_lookup(MAP_AGGREGATES, key);

    if (aggregate)
        return aggregate;
    struct aggregate zero = {0};
    map_insert(MAP_AGGREGATES, key, &zero);
    return map_lookup(MAP_AGGREGATES, key);
}

INLINE struct aggregate *aggregate_of_method(const struct hit_context *hit, uint32_t label,
                                             uint64_t first, uint64_t second, uint32_t detail)
{
    struct aggregate_key key = aggregate_key_for(hit, label);

    key.detail = detail;
    key.parts[0] = first;
    key.parts[1] = second;
    return aggregate_find(&key);
}

INLINE int tally_call(const struct hit_context *hit, uint32_t label, uint64_t first,
                      uint64_t second)
{
    struct aggregate *aggregate = aggregate_of_method(hit, label, first, second, 0);

    if (!aggregate) {
        hit_count(hit, COUNTER_MAP_FULL);
        return 0;
    }
    atomic_add(aggregate, fields[FIELD_CALLS], 1);
    hit_count(hit, COUNTER_AGGREGATED);
    return 1;
}

INLINE void tally_return(const struct hit_context *hit, uint32_t label,
                         const struct open_call *frame, uint64_t duration_ns, uint64_t time_ns,
                         uint64_t self_ns)
{
    uint32_t detail = param(PARAM_HISTOGRAM) ? bucket_of(duration_ns) + 1 : 0;
    struct aggregate *aggregate =
        aggregate_of_method(hit, label, frame->strings[0], frame->strings[1], detail);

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

INLINE struct place scope_of_owner(const struct hit_context *hit, uint64_t owner)
{
    return (struct place){.tgid = hit->tgid, .label = LABEL_OWNER, .owner = owner};
}

INLINE struct place scope_of_method(const struct hit_context *hit, const struct open_call *frame)
{
    return (struct place){.tgid = hit->tgid,
                          .label = hit->label,
                          .owner = frame->owner,
                          .position = frame->strings[0] * 3 + frame->strings[1]};
}

/*
 * Whether a new entry may stay for the next call, which saves an insertion and a deletion each
 * time. Nothing removes it when its thread ends, so only so many may.
 */
INLINE int entry_keep(const struct hit_context *hit)
{
    if (hit->counters->kept >= param(PARAM_KEEP))
        return 0;
    hit->counters->kept++;
    return 1;
}

/* Notes where the scope stands, making it if need be. Returns how deep this call is, or 0. */
INLINE uint64_t scope_enter(const struct hit_context *hit, const struct place *place,
                            uint64_t *covered_ns, uint32_t *opened)
{
    struct scope *scope = map_lookup(MAP_SCOPES, place);

    if (scope) {
        *covered_ns = scope->covered_ns;
        return ++scope->depth;
    }
    struct scope fresh = {.depth = 1};
    *opened = !entry_keep(hit);
    return map_insert(MAP_SCOPES, place, &fresh) ? 0 : 1;
}

/* The part of duration_ns that no call inside this one has covered. */
INLINE uint64_t scope_leave(const struct place *place, struct scope *known, uint64_t covered_ns,
                            uint32_t opened, uint64_t duration_ns)
{
    struct scope *scope = known ? known : map_lookup(MAP_SCOPES, place);

    if (!scope)
        return duration_ns;
    uint64_t inside_ns = scope->covered_ns - covered_ns;
    uint64_t own_ns = inside_ns > duration_ns ? 0 : duration_ns - inside_ns;
    scope->covered_ns += own_ns;
    scope->depth--;
    if (opened)
        map_delete(MAP_SCOPES, place);
    return own_ns;
}

/* Counts the call and opens its scopes. Returns its depth on its owner, or 0 if it cannot be timed.
 */
INLINE uint64_t frame_open(const struct hit_context *hit, struct open_call *frame)
{
    if (!tally_call(hit, hit->label, frame->strings[0], frame->strings[1]))
        return 0;

    struct place place = scope_of_owner(hit, frame->owner);
    uint64_t depth = scope_enter(hit, &place, &frame->owner_covered_ns, &frame->opened_owner);
    if (!depth) {
        hit_count(hit, COUNTER_UNTIMED);
        return 0;
    }
    place = scope_of_method(hit, frame);
    if (!scope_enter(hit, &place, &frame->method_covered_ns, &frame->opened_method))
        hit_count(hit, COUNTER_UNTIMED);
    return depth;
}

INLINE void frame_start(const struct hit_context *hit, const struct place *place,
                        struct open_call *frame)
{
    frame->start_ns = helper_time_ns();
    if (map_replace(MAP_OPEN_CALLS, place, frame))
        hit_count(hit, COUNTER_UNTIMED);
    else
        hit_count(hit, COUNTER_ENTERED);
}

/* owner is the scope of the frame's owner, or NULL if that has not been looked up. */
INLINE void frame_close(const struct hit_context *hit, const struct open_call *frame,
                        struct scope *owner)
{
    uint64_t duration_ns = param(PARAM_ABANDONS) ? 0 : helper_time_ns() - frame->start_ns;
    struct place place = scope_of_method(hit, frame);
    uint64_t time_ns =
        scope_leave(&place, 0, frame->method_covered_ns, frame->opened_method, duration_ns);

    place = scope_of_owner(hit, frame->owner);
    uint64_t self_ns =
        scope_leave(&place, owner, frame->owner_covered_ns, frame->opened_owner, duration_ns);
    if (param(PARAM_ABANDONS))
        hit_count(hit, COUNTER_ABANDONED);
    else
        tally_return(hit, hit->label, frame, duration_ns, time_ns, self_ns);
}
