#include "probes/runtime/java/phases.h"

#include <stdlib.h>

#define MAX_SITES 4096
#define MAX_MEMBERS 32
#define MAX_PHASES 256
/* The stacks may repeat only after several turns of the cycle that the heap shows. */
#define MAX_TURNS 64
#define MIN_ALIKE 3
/* The phases are trusted once they have predicted so many changes from one site to another. */
#define MIN_PREDICTED 8
/* So many samples in a row at one phase cannot be a coincidence. */
#define STUCK 64

/* It ends after the last frame. */
struct site_key {
    struct hotspot_object object;
    struct stack stack;
};

struct loop_site {
    double credit;
    struct member *member; /* in the loop that had it last, or NULL */
    size_t members;        /* in all loops */
};

struct member {
    struct loop_site *site;
    size_t kind;
    double held;
};

struct phase_sample {
    uint64_t offset;
    const struct member *member;
};

struct loop {
    struct cycle cycle;
    uint64_t turns; /* the fewest that fit every sample */
    struct member members[MAX_MEMBERS];
    struct phase_sample samples[MAX_PHASES]; /* the first sample at each phase */
    size_t member_count, sample_count;
    struct {
        const struct member *last;
        uint64_t last_offset;
        unsigned predicted, in_a_row;
        bool stuck;
    } kinds[CYCLE_MAX_KINDS];
};

/* NULL if it is not there, and may not or cannot be added. */
static struct loop_site *site_of(struct phases *phases, const struct hotspot_object *object,
                                 const struct stack *stack, bool add)
{
    struct site_key key;
    size_t size = (char *)&key.stack.frames[stack->depth] - (char *)&key;

    memset(&key, 0, offsetof(struct site_key, stack.frames));
    key.object = *object;
    key.stack.depth = stack->depth;
    key.stack.truncated = stack->truncated;
    for (size_t i = 0; i < stack->depth; i++)
        key.stack.frames[i] =
            (struct frame){.kind = stack->frames[i].kind, .name = stack->frames[i].name};
    if (add && table_count(&phases->sites) < MAX_SITES)
        return table_put(&phases->sites, &key, size, sizeof(struct loop_site));
    return table_get(&phases->sites, &key, size);
}

static struct member *member_of(struct loop *loop, struct loop_site *site, size_t kind)
{
    struct member *member = loop->members, *end = member + loop->member_count;

    while (member < end && member->site != site)
        member++;
    if (member == loop->members + MAX_MEMBERS)
        return NULL;
    if (member == end) {
        loop->members[loop->member_count++] = (struct member){site, kind, 0};
        site->members++;
    }
    return site->member = member;
}

/* The first sample with the same phase as this offset, in a loop of so many turns; or NULL. */
static const struct phase_sample *sample_at(const struct loop *loop, uint64_t offset,
                                            uint64_t turns)
{
    uint64_t period = turns * loop->cycle.bytes;

    for (size_t i = 0; i < loop->sample_count; i++)
        if ((offset - loop->samples[i].offset) % period == 0)
            return &loop->samples[i];
    return NULL;
}

/* How many phases of the kind have been sampled: by that member, or with NULL, by any. */
static uint64_t phases_seen(const struct loop *loop, uint64_t turns, size_t kind,
                            const struct member *member)
{
    uint64_t count = 0;

    for (size_t i = 0; i < loop->sample_count; i++) {
        const struct phase_sample *known = &loop->samples[i];

        count += known->member->kind == kind && (!member || known->member == member) &&
                 sample_at(loop, known->offset, turns) == known;
    }
    return count;
}

static bool is_trusted(const struct loop *loop, size_t kind)
{
    return loop->kinds[kind].predicted >= MIN_PREDICTED &&
           phases_seen(loop, loop->turns, kind, NULL) ==
               loop->turns * loop->cycle.kinds[kind].count;
}

static bool samples_agree(const struct loop *loop)
{
    for (size_t i = 0; i < loop->sample_count; i++) {
        const struct phase_sample *known = &loop->samples[i];

        if (sample_at(loop, known->offset, loop->turns)->member != known->member)
            return false;
    }
    return true;
}

/* False if an allocation from outside the loop has moved the phases. */
static bool keeps_step(const struct loop *loop, const struct phase_sample *sample)
{
    const struct phase_sample *known = sample_at(loop, sample->offset, 1);
    size_t kind = sample->member->kind;

    return known ? known->member->kind == kind
                 : phases_seen(loop, 1, kind, NULL) < loop->cycle.kinds[kind].count;
}

/* A loop that was trusted has changed. Any other may just be longer than it seemed. */
static bool admit(struct loop *loop, const struct phase_sample *sample, bool contradicts)
{
    if (loop->sample_count == MAX_PHASES || !keeps_step(loop, sample) ||
        (contradicts && is_trusted(loop, sample->member->kind)))
        return false;
    loop->samples[loop->sample_count++] = *sample;
    if (!contradicts)
        return true;
    for (size_t kind = 0; kind < loop->cycle.count; kind++)
        loop->kinds[kind].predicted = 0;
    while (++loop->turns <= MAX_TURNS)
        if (samples_agree(loop))
            return true;
    return false;
}

/* Returns the member that holds the sample's bytes, or NULL if it does not fit the loop. */
static struct member *assign_phase(struct loop *loop, struct loop_site *site,
                                   const struct loop_sample *sample)
{
    size_t kind = cycle_kind_of(&loop->cycle, &sample->object);
    struct member *member = kind < loop->cycle.count ? member_of(loop, site, kind) : NULL;
    const struct phase_sample *known = sample_at(loop, sample->offset, loop->turns);

    if (!member)
        return NULL;
    if (known && known->member == member)
        loop->kinds[kind].predicted += loop->kinds[kind].last != member;
    else if (!admit(loop, &(struct phase_sample){sample->offset, member}, known))
        return NULL;

    bool same = (sample->offset - loop->kinds[kind].last_offset) % loop->cycle.bytes == 0;
    loop->kinds[kind].in_a_row = same ? loop->kinds[kind].in_a_row + 1 : 0;
    loop->kinds[kind].stuck |= loop->kinds[kind].in_a_row >= STUCK;
    loop->kinds[kind].last = member;
    loop->kinds[kind].last_offset = sample->offset;
    return member;
}

/* The heap shows no cycle in a loop with one kind of object, but the samples do. */
static void find_loop(struct loop_watch *watch, const struct loop_sample *sample)
{
    if (!sample->cycle->count && watch->alike < MIN_ALIKE)
        return;
    watch->loop = calloc(1, sizeof(*watch->loop));
    if (!watch->loop)
        return;
    watch->loop->turns = 1;
    watch->loop->cycle = sample->cycle->count ? *sample->cycle
                                              : (struct cycle){.kinds = {{sample->object, 1}},
                                                               .count = 1,
                                                               .bytes = sample->object.size};
}

void phases_hold(struct phases *phases, struct loop_watch *watch, const struct loop_sample *sample,
                 struct allocation *allocation)
{
    bool alike = sample->object.size && hotspot_objects_alike(&watch->last, &sample->object) &&
                 (sample->offset - watch->last_offset) % sample->object.size == 0;

    watch->alike = alike ? watch->alike + 1 : 0;
    watch->last = sample->object;
    watch->last_offset = sample->offset;
    if (watch->loop && sample->cycle->count && sample->cycle->id != watch->loop->cycle.id)
        phases_leave(phases, watch);
    if (!watch->loop)
        find_loop(watch, sample);
    if (!watch->loop)
        return;

    struct loop_site *site = site_of(phases, &sample->object, allocation->stack, true);
    struct member *member = site ? assign_phase(watch->loop, site, sample) : NULL;
    if (member) {
        member->held += allocation->bytes;
        allocation->objects = allocation->bytes = 0;
    } else {
        phases_leave(phases, watch);
    }
}

bool phases_add(struct phases *phases, const struct hotspot_object *object,
                const struct allocation *allocation)
{
    struct loop_site *site = site_of(phases, object, allocation->stack, false);

    if (site && site->member)
        site->member->held += allocation->bytes;
    return site && site->member;
}

static void divide_kind(struct phases *phases, struct loop *loop, size_t kind)
{
    struct member *end = loop->members + loop->member_count;
    uint64_t in_a_turn = loop->cycle.kinds[kind].count;
    bool trusted = is_trusted(loop, kind);
    double held = 0;

    phases->in_doubt |= !trusted && loop->kinds[kind].stuck && in_a_turn > 1;
    for (struct member *member = loop->members; member < end; member++)
        held += member->kind == kind ? member->held : 0;
    for (struct member *member = loop->members; member < end; member++) {
        if (member->kind != kind)
            continue;
        if (trusted)
            member->held = held * (double)phases_seen(loop, loop->turns, kind, member) /
                           (double)(loop->turns * in_a_turn);
        member->site->credit += member->held;
        member->held = 0;
    }
}

void phases_divide(struct phases *phases, struct loop_watch *watch)
{
    for (size_t kind = 0; watch->loop && kind < watch->loop->cycle.count; kind++)
        divide_kind(phases, watch->loop, kind);
}

void phases_leave(struct phases *phases, struct loop_watch *watch)
{
    phases_divide(phases, watch);
    for (size_t i = 0; watch->loop && i < watch->loop->member_count; i++) {
        struct member *member = &watch->loop->members[i];

        member->site->members--;
        if (member->site->member == member)
            member->site->member = NULL;
    }
    free(watch->loop);
    watch->loop = NULL;
}

bool phases_settle(struct phases *phases, struct allocation *allocation)
{
    struct loop_site *site = table_first(&phases->sites);
    size_t size;

    while (site && !site->credit) {
        struct loop_site *next = table_next(site);

        if (!site->members)
            table_remove(&phases->sites, site);
        site = next;
    }
    if (!site)
        return false;

    const struct site_key *key = table_key(site, &size);
    memcpy(&phases->given, &key->stack, size - offsetof(struct site_key, stack));
    *allocation = (struct allocation){.class_name = key->object.class_name,
                                      .stack = &phases->given,
                                      .bytes = site->credit,
                                      .objects = site->credit / (double)key->object.size};
    site->credit = 0;
    return true;
}
