/*
 * Records an allocation, in one of three ways:
 *
 * - With PARAM_WALK_FRAMES, it walks the frame pointers and adds to that stack's aggregate.
 * - Otherwise, or if a map is full, it sends a record with a copy of the stack.
 * - If the ring has no room for that, it adds to an aggregate without a stack, so that the totals
 *   stay right.
 */
#include "bpfobj/aggregate.h"
#include "bpfobj/request.h"
#include "bpfobj/script_start.h"
#include "bpfobj/strings.h"
#include "bpfobj/window.h"

INLINE struct aggregate_key alloc_key(const struct hit_context *hit, const struct request *request,
                                      const struct walk *walk)
{
    struct aggregate_key key = aggregate_key_for(hit, hit->site);

    key.detail = walk->truncated;
    key.parts[PART_KIND] = request->kind;
    key.parts[PART_STACK] = walk->hash;
    return key;
}

/* The aggregate of the present stack, or NULL if a map is full. */
INLINE struct aggregate *aggregate_of_stack(const struct hit_context *hit,
                                            const struct request *request)
{
    struct walk walk;

    /* A stack that has an aggregate is stored already, so its hash is all that is needed. */
    if (param(PARAM_STACK_WINDOW) && window_walk(hit, &walk)) {
        struct aggregate_key key = alloc_key(hit, request, &walk);
        struct aggregate *aggregate = map_lookup(MAP_AGGREGATES, &key);

        if (aggregate)
            return aggregate;
    }
    if (!walk_stack(hit, &walk))
        return 0;
    struct aggregate_key key = alloc_key(hit, request, &walk);
    return aggregate_find(MAP_AGGREGATES, &key);
}

INLINE void add_request(const struct hit_context *hit, struct aggregate *aggregate, uint64_t bytes)
{
    atomic_add(aggregate, fields[FIELD_OBJECTS], 1);
    atomic_add(aggregate, fields[FIELD_BYTES], bytes);
    if (has_operand(ARG_EXTRA))
        atomic_add(aggregate, fields[FIELD_EXTRA], operand(hit->context, ARG_EXTRA));
    if (param(PARAM_SAMPLE_COUNT)) {
        uint64_t units = bytes / LARGE_SQUARE_UNIT;

        if (bytes < LARGE_SQUARE_FROM)
            atomic_add(aggregate, fields[FIELD_SQUARES], bytes * bytes);
        else
            atomic_add(aggregate, fields[FIELD_LARGE_SQUARES], units * units);
    }
    if (operand(hit->context, OPERAND_FAULTS))
        hit_count(hit, COUNTER_UNREADABLE);
    hit_count(hit, COUNTER_AGGREGATED);
}

INLINE void add_without_stack(const struct hit_context *hit, const struct request *request)
{
    struct aggregate_key key = alloc_key(hit, request, &(struct walk){0});
    struct aggregate *aggregate = aggregate_find(MAP_STACKLESS, &key);

    if (!aggregate) {
        hit_count(hit, COUNTER_MAP_FULL);
        return;
    }
    add_request(hit, aggregate, request->bytes);
    hit_count(hit, COUNTER_STACKLESS);
}

/* Whether to send a record. If not, the request has been dealt with. */
INLINE int should_send(const struct hit_context *hit, struct request *request)
{
    uint64_t backlog = ring_backlog(hit);

    if (param(PARAM_KEEP_TOTALS) && backlog >= hit->control->backlog_limit) {
        add_without_stack(hit, request);
        return 0;
    }
    return !param(PARAM_SAMPLE_ADAPTIVELY) || param(PARAM_MAPS_MEMORY) ||
           sample_adaptively(hit, backlog, request);
}

PROGRAM("kprobe", alloc)
{
    struct request request = {.chance = {1, 1}};
    struct hit_context hit;

    if (!hit_begin(&hit, context) || is_forwarded(&hit) || !read_size(context, &request.bytes))
        return 0;
    if (param(PARAM_SAMPLE_COUNT) && !sample_one_in_n(hit.counters))
        return 0;
    request.kind = operand(context, ARG_KIND);
    if (param(PARAM_WALK_FRAMES)) {
        struct aggregate *aggregate = aggregate_of_stack(&hit, &request);

        if (aggregate) {
            add_request(&hit, aggregate, request.bytes);
            return 0;
        }
    }
    if (!should_send(&hit, &request))
        return 0;

    /* Linux 4.5 has no room for the code of both strings and a walk. */
    uint64_t string = param(PARAM_WALK_FRAMES) ? STRING_ABSENT : string_intern(&hit, 0);
    uint64_t second_string = param(PARAM_WALK_FRAMES) ? STRING_ABSENT : string_intern(&hit, 1);
    struct alloc_record record = {.bytes = request.bytes, .chance = request.chance};
    hit_fill(&hit, &record.hit, string, second_string);
    hit_send_with_stack(&hit, &record);
    return 0;
}

/* Notes whether this thread's next request is one that has been counted already. */
PROGRAM("kprobe", alloc_forward)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    struct state_key key = forwarded_key(&hit);
    if (operand(context, OPERAND_ARG))
        map_replace(MAP_SCOPES, &key, &(struct scope){0});
    else
        map_delete(MAP_SCOPES, &key);
    return 0;
}
