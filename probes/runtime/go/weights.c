/*
 * Weighs the samples that go_refill.c plans.
 *
 * A refill stands for the free slots of the span that it took. Every collection takes the spans
 * back, so the slots still free by then are deducted, class by class.
 *
 * A processor's first allocation of a class after a collection always meets a refill. That favours
 * the sites that follow a lull, so such a refill stands for little more than its own object, and
 * the other refills of the class get its slots.
 */
#include <math.h>

#include "bpfobj/record.h"
#include "probes/runtime/go/go.h"

/* Together, the first refills of a class have the say of so many others. */
#define FIRST_REFILLS_COUNT_AS 2
/* A stack with fewer since the last glimpse is not worth waiting for. */
#define LEAST_CUE_REFILLS 8
/* In a kind: the glimpses before and after these refills did not see their stack. */
#define UNSEEN (ALLOC_FIRST_IN_EPOCH << 1)

static double mean_size(const struct allocation *allocation)
{
    return allocation->extra ? allocation->extra / allocation->objects : 1;
}

static double spare_slots(const struct allocation *allocation)
{
    return fmax(allocation->bytes / mean_size(allocation) - allocation->objects, 0);
}

static bool is_first(const struct allocation *allocation)
{
    return allocation->kind & ALLOC_FIRST_IN_EPOCH;
}

double go_pool_refills(struct go_state *go, struct allocation *allocation, bool again)
{
    struct go_traffic *traffic = &go->traffic[(uint8_t)allocation->kind];
    struct turns_refills refills = {.class = (uint8_t)allocation->kind,
                                    .span_slots = allocation->kind >> ALLOC_FACTOR_SHIFT,
                                    .after_collections = traffic->after_collections,
                                    .from_afar = again};

    if (again && !(allocation->kind & UNSEEN))
        return 0;
    if (allocation->site->tag == GO_HAND_BACK)
        traffic->handed_back += allocation->objects;
    if (allocation->site->tag != GO_REFILL || !allocation->objects)
        return 0;
    traffic->taken += again ? 0 : allocation->objects;

    double slots = allocation->objects + spare_slots(allocation);
    double left = turns_pool(&go->turns, &refills, allocation->stack, slots);
    if (left == TURNS_UNSEEN) {
        allocation->kind |= UNSEEN;
        bool telling = !again && !is_first(allocation) && allocation->objects >= LEAST_CUE_REFILLS;
        return telling && !turns_have_seen(&go->turns, refills.class, allocation->stack) ? slots
                                                                                         : 0;
    }
    allocation->objects *= left;
    allocation->bytes *= left;
    allocation->extra *= left;
    return 0;
}

bool go_share_refills(struct tracee *tracee, struct allocation *allocation)
{
    static const struct site shared = {.action = SITE_ALLOC, .tag = GO_SHARE};
    struct go_state *go = tracee->state;
    struct turns_share share;

    if (!turns_share_out(&go->turns, &share, allocation->stack)) {
        for (struct go_traffic *each = go->traffic; each < go->traffic + GO_SPAN_CLASSES; each++)
            each->after_collections = each->handed_back / fmax(each->taken, 1);
        return false;
    }
    *allocation = (struct allocation){.site = &shared,
                                      .kind = share.class,
                                      .extra = share.slots,
                                      .objects = share.objects,
                                      .bytes = share.bytes,
                                      .stack = allocation->stack};
    return true;
}

/* A span may come back after the report that counted it. Later reports then make up for that. */
static void start_report(struct go_state *go)
{
    for (struct go_slots *slots = go->slots; slots < go->slots + GO_SPAN_CLASSES; slots++)
        *slots = (struct go_slots){.returned = fmax(slots->returned - slots->spare, 0)};
    go->slots_applied = false;
}

void go_survey_refills(struct tracee *tracee, const struct allocation *allocation)
{
    struct go_state *go = tracee->state;
    struct go_slots *slots = &go->slots[(uint8_t)allocation->kind];

    if (go->slots_applied)
        start_report(go);
    if (allocation->site->tag == GO_REFILL)
        slots->spare += spare_slots(allocation);
    if (allocation->site->tag == GO_REFILL && is_first(allocation)) {
        slots->first_spare += spare_slots(allocation);
        slots->first_refills += allocation->objects;
    }
    if (allocation->site->tag == GO_SHARE)
        slots->spare += allocation->extra;
    if (allocation->site->tag == GO_HAND_BACK)
        slots->returned += allocation->bytes;
}

/* How many used slots each free slot of a refill stands for. */
static double worth_of_slot(const struct go_slots *slots, bool first)
{
    double say = FIRST_REFILLS_COUNT_AS / fmax(slots->first_refills, FIRST_REFILLS_COUNT_AS);

    if (slots->spare <= slots->returned)
        return 0;
    return (first ? say : 1) * (slots->spare - slots->returned) /
           (slots->spare - (1 - say) * slots->first_spare);
}

void go_weigh_refills(struct go_state *go, struct allocation *allocation)
{
    uint8_t class = (uint8_t)allocation->kind;
    double worth = worth_of_slot(&go->slots[class], is_first(allocation));

    go->slots_applied = true;
    if (allocation->site->tag == GO_HAND_BACK)
        allocation->objects = allocation->bytes = 0;
    if (allocation->site->tag == GO_SHARE) {
        allocation->objects *= worth;
        allocation->bytes *= worth;
    }
    if (allocation->site->tag != GO_REFILL)
        return;

    double size = go_learnt_size(go, class, allocation->stack, mean_size(allocation));
    allocation->objects += spare_slots(allocation) * worth;
    /* Tiny objects share a slot. The margin is for the rounding in their mean size. */
    if (class == go_tiny_class(go_binary_version(go->binary)) && size < GO_TINY_BLOCK)
        allocation->objects *= floor(GO_TINY_BLOCK / size + 1e-9);
    allocation->bytes = allocation->objects * size;
}
