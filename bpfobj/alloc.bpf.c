/* Samples allocations, and sums them by stack or sends them with a copy of the stack. */
#include "bpfobj/strings.h"
#include "bpfobj/tally.h"
#include "bpfobj/window.h"

#define ARG_SIZE (OPERAND_ARG + 0)
#define ARG_FACTOR (OPERAND_ARG + 1)
#define ARG_KIND (OPERAND_ARG + 2)
#define ARG_EXTRA (OPERAND_ARG + 3)
#define ARG_DEDUCT (OPERAND_ARG + 4)
#define ARG_OWNER (OPERAND_ARG + 5)
#define ARG_EPOCH (OPERAND_ARG + 6)
#define MAX_DOUBLINGS 24

/* What one recorded allocation stands for. */
struct weight {
    uint64_t objects, bytes, extra;
    uint64_t kind;
};

/* False also if the map is full. An owner runs on one CPU at a time. */
INLINE int epoch_is_new(const struct hit *hit, uint64_t kind, uint64_t number)
{
    struct place place = scope_of_owner(hit, operand(hit->context, ARG_OWNER));

    place.position = kind;
    struct epoch *last = map_lookup(MAP_SCOPES, &place);
    if (!last) {
        struct epoch fresh = {.number = number};

        return map_insert(MAP_SCOPES, &place, &fresh) == 0;
    }
    if (last->number == number)
        return 0;
    last->number = number;
    return 1;
}

/* One read of the target costs as much as the next, however many fields it brings. */
INLINE void weigh_by_block(const struct hit *hit, struct weight *weight)
{
    uint64_t block[ALLOC_BLOCK_WORDS] = {0};

    if (helper_read(block, sizeof(block), operand(hit->context, OPERAND_BLOCK)))
        hit_count(hit, COUNTER_UNREADABLE);
    uint64_t factor = operand(block, ARG_FACTOR);
    weight->bytes *= factor - operand(block, ARG_DEDUCT);
    weight->kind = operand(block, ARG_KIND) | factor << ALLOC_FACTOR_SHIFT;
    if (has_operand(ARG_OWNER) && epoch_is_new(hit, weight->kind, operand(block, ARG_EPOCH)))
        weight->kind |= ALLOC_FIRST_IN_EPOCH;
}

INLINE uint64_t backlog_of(const struct hit *hit)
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
        left = slot(SLOT_SAMPLE_COUNT);
        counters->block_pick = random_next(counters) % left;
    }
    counters->block_left = --left;
    if (left != counters->block_pick)
        return 0;
    weight->objects *= slot(SLOT_SAMPLE_COUNT);
    weight->bytes *= slot(SLOT_SAMPLE_COUNT);
    weight->extra *= slot(SLOT_SAMPLE_COUNT);
    return 1;
}

/*
 * Picks an allocation with the probability size / period, and weighs it by the inverse. The period
 * doubles as the ring fills, so a burst makes the estimate coarser instead of overflowing the ring.
 */
INLINE int sample_by_bytes(const struct hit *hit, struct weight *weight)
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

INLINE struct total_key alloc_key(const struct hit *hit, const struct weight *weight, uint64_t text,
                                  const struct walk *walk)
{
    struct total_key key = total_key_for(hit, hit->site);

    key.detail = walk->cut;
    key.parts[0] = text;
    key.parts[1] = weight->kind;
    key.parts[2] = walk->hash;
    return key;
}

/* A stack that has a sum is stored already, and needs only its hash. NULL if a map is full. */
INLINE struct total *alloc_total(const struct hit *hit, const struct weight *weight, uint64_t text)
{
    struct walk walk;

    if (slot(SLOT_STACK_WINDOW) && window_walk(hit, &walk)) {
        struct total_key key = alloc_key(hit, weight, text, &walk);
        struct total *total = map_lookup(MAP_TOTALS, &key);

        if (total)
            return total;
    }
    if (!walk_stack(hit, &walk))
        return 0;
    struct total_key key = alloc_key(hit, weight, text, &walk);
    return total_find(&key);
}

/* False if a map is full. */
INLINE int alloc_sum(const struct hit *hit, const struct weight *weight, uint64_t text)
{
    struct total *total = alloc_total(hit, weight, text);

    if (!total)
        return 0;
    if (operand(hit->context, OPERAND_FAULTS))
        hit_count(hit, COUNTER_UNREADABLE);
    atomic_add(total, sums[SUM_OBJECTS], weight->objects);
    atomic_add(total, sums[SUM_BYTES], weight->bytes);
    if (has_operand(ARG_EXTRA))
        atomic_add(total, sums[SUM_EXTRA], weight->extra);
    hit_count(hit, COUNTER_SUMMED);
    return 1;
}

PROGRAM("kprobe", alloc)
{
    struct hit hit;

    if (!hit_begin(&hit, context))
        return 0;
    struct weight weight = {.objects = 1 << OBJECT_FRACTION_BITS,
                            .bytes = operand(context, ARG_SIZE)};
    weight.extra = slot(SLOT_EXTRA_IS_SIZE) ? weight.bytes : operand(context, ARG_EXTRA);
    if (has_operand(OPERAND_BLOCK)) {
        weigh_by_block(&hit, &weight);
    } else {
        weight.kind = operand(context, ARG_KIND);
        if (has_operand(ARG_FACTOR))
            weight.bytes *= operand(context, ARG_FACTOR);
    }
    if (slot(SLOT_SAMPLE_COUNT) && !sample_by_count(hit.counters, &weight))
        return 0;
    if (slot(SLOT_SAMPLE_BYTES) && !sample_by_bytes(&hit, &weight))
        return 0;

    uint64_t text = text_intern(&hit, 0);
    if (slot(SLOT_WALK_FRAMES) && alloc_sum(&hit, &weight, text))
        return 0;

    /* Sums have no room for a second text, nor has Linux 4.5 for its code beside the walk. */
    uint64_t second_text = slot(SLOT_WALK_FRAMES) ? TEXT_ABSENT : text_intern(&hit, 1);
    struct alloc_record record = {
        .objects = weight.objects, .bytes = weight.bytes, .extra = weight.extra};
    hit_fill(&hit, &record.hit, text, second_text);
    record.hit.values[ARG_KIND - OPERAND_ARG] = weight.kind;
    hit_send(&hit, MAP_STACK_OUTPUT, &record);
    return 0;
}

/* Sends every allocation, so that their order shows. A glimpse may end early, but never overflows.
 */
PROGRAM("kprobe", alloc_glimpse)
{
    struct hit hit;
    struct walk walk;

    if (!hit_begin(&hit, context) || backlog_of(&hit) >= hit.control->backlog_most)
        return 0;
    if (!(slot(SLOT_STACK_WINDOW) && window_walk(&hit, &walk) && walk_is_stored(&walk)) &&
        !walk_stack(&hit, &walk))
        return 0;

    struct glimpse_record record = {.header = hit_header(&hit, hit.site),
                                    .size = operand(context, ARG_SIZE),
                                    .kind = operand(context, ARG_KIND),
                                    .stack = walk.hash,
                                    .cut = walk.cut};
    hit_send(&hit, MAP_OUTPUT, &record);
    return 0;
}
