/* Samples allocations, and sums them by stack or sends them with a copy of the stack. */
#include "bpfobj/strings.h"
#include "bpfobj/tally.h"
#include "bpfobj/window.h"

#define ARG_SIZE (OPERAND_ARG + 0)
#define ARG_FACTOR (OPERAND_ARG + 1)
#define ARG_KIND (OPERAND_ARG + 2)
#define ARG_EXTRA (OPERAND_ARG + 3)
#define MAX_DOUBLINGS 24

/* What one recorded allocation stands for. */
struct weight {
    uint64_t objects, bytes, extra;
    uint64_t kind;
};

INLINE uint64_t backlog_of(const struct hit_context *hit)
{
    uint64_t sent = hit->counters->value[COUNTER_SENT], consumed = hit->control->consumed;

    return sent > consumed ? sent - consumed : 0;
}

INLINE uint64_t random_next(struct counters *counters)
{
    counters->random += 0x2545f4914f6cdd1dULL;
    return hash_add(hash_add(0, counters->random), 0) >> 8;
}

/* One in each block of N, at a random place in it, so that a periodic program cannot hide a site.
 */
INLINE int sample_by_count(struct counters *counters, struct weight *weight)
{
    uint64_t left = counters->block_left;

    if (!left) {
        left = param(PARAM_SAMPLE_COUNT);
        counters->block_pick = random_next(counters) % left;
    }
    counters->block_left = --left;
    if (left != counters->block_pick)
        return 0;
    weight->objects *= param(PARAM_SAMPLE_COUNT);
    weight->bytes *= param(PARAM_SAMPLE_COUNT);
    weight->extra *= param(PARAM_SAMPLE_COUNT);
    return 1;
}

/*
 * Picks an allocation with the probability size / period, and weighs it by the inverse. The period
 * doubles as the ring fills, so a burst makes the estimate coarser instead of overflowing the ring.
 */
INLINE int sample_by_bytes(const struct hit_context *hit, struct weight *weight)
{
    uint64_t doublings = backlog_of(hit) / hit->control->backlog_step;
    uint64_t period = hit->control->period
                      << (doublings > MAX_DOUBLINGS ? MAX_DOUBLINGS : doublings);
    uint64_t size = weight->bytes ? weight->bytes : 1;

    if (size >= period)
        return 1;
    if (random_next(hit->counters) % period >= size)
        return 0;
    weight->objects = weight->objects * period / size;
    weight->bytes = weight->bytes ? period : 0;
    weight->extra = weight->extra * period / size;
    return 1;
}

INLINE struct aggregate_key alloc_key(const struct hit_context *hit, const struct weight *weight,
                                      uint64_t string, const struct walk *walk)
{
    struct aggregate_key key = aggregate_key_for(hit, hit->site);

    key.detail = walk->truncated;
    key.parts[0] = string;
    key.parts[1] = weight->kind;
    key.parts[2] = walk->hash;
    return key;
}

/* A stack that has a sum is stored already, and needs only its hash. NULL if a map is full. */
INLINE struct aggregate *alloc_find_aggregate(const struct hit_context *hit,
                                              const struct weight *weight, uint64_t string)
{
    struct walk walk;

    if (param(PARAM_STACK_WINDOW) && window_walk(hit, &walk)) {
        struct aggregate_key key = alloc_key(hit, weight, string, &walk);
        struct aggregate *aggregate = map_lookup(MAP_AGGREGATES, &key);

        if (aggregate)
            return aggregate;
    }
    if (!walk_stack(hit, &walk))
        return 0;
    struct aggregate_key key = alloc_key(hit, weight, string, &walk);
    return aggregate_find(&key);
}

/* False if a map is full. */
INLINE int alloc_aggregate(const struct hit_context *hit, const struct weight *weight,
                           uint64_t string)
{
    struct aggregate *aggregate = alloc_find_aggregate(hit, weight, string);

    if (!aggregate)
        return 0;
    if (operand(hit->context, OPERAND_FAULTS))
        hit_count(hit, COUNTER_UNREADABLE);
    atomic_add(aggregate, fields[FIELD_OBJECTS], weight->objects);
    atomic_add(aggregate, fields[FIELD_BYTES], weight->bytes);
    if (has_operand(ARG_EXTRA))
        atomic_add(aggregate, fields[FIELD_EXTRA], weight->extra);
    hit_count(hit, COUNTER_AGGREGATED);
    return 1;
}

PROGRAM("kprobe", alloc)
{
    struct hit_context hit;

    if (!hit_begin(&hit, context))
        return 0;
    struct weight weight = {.objects = 1 << OBJECT_FRACTION_BITS,
                            .bytes = operand(context, ARG_SIZE)};
    weight.extra = operand(context, ARG_EXTRA);
    weight.kind = operand(context, ARG_KIND);
    if (has_operand(ARG_FACTOR))
        weight.bytes *= operand(context, ARG_FACTOR);
    if (param(PARAM_SAMPLE_COUNT) && !sample_by_count(hit.counters, &weight))
        return 0;
    if (param(PARAM_SAMPLE_BYTES) && !sample_by_bytes(&hit, &weight))
        return 0;

    uint64_t string = string_intern(&hit, 0);
    if (param(PARAM_WALK_FRAMES) && alloc_aggregate(&hit, &weight, string))
        return 0;

    /* Sums have no room for a second text, nor has Linux 4.5 for its code beside the walk. */
    uint64_t second_string = param(PARAM_WALK_FRAMES) ? STRING_ABSENT : string_intern(&hit, 1);
    struct alloc_record record = {
        .objects = weight.objects, .bytes = weight.bytes, .extra = weight.extra};
    hit_fill(&hit, &record.hit, string, second_string);
    record.hit.values[ARG_KIND - OPERAND_ARG] = weight.kind;
    hit_send(&hit, MAP_STACK_OUTPUT, &record);
    return 0;
}
