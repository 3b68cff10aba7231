#include "probes/runtime/java/phases.h"

#include <stdlib.h>

#define MAX_SITES 4096
#define MAX_MEMBERS 32
#define MAX_WITNESSES 256
/* The stacks may repeat only after several turns of the cycle that the heap shows. */
#define MAX_TURNS 64
#define MIN_ALIKE 3
/* Changes from one site to another that the seats must have foretold. */
#define MIN_FORETOLD 8
/* So many samples in a row on one seat are no chance. */
#define STUCK 64

/* It ends after the last frame. */
struct site_key {
    struct hotspot_object object;
    struct stack stack;
};

struct seat_site {
    double credit;
    struct member *member; /* in the loop that had it last, or NULL */
    size_t members;        /* in all loops */
};

struct member {
    struct seat_site *site;
    size_t kind;
    double held;
};

struct witness {
    uint64_t offset;
    const struct member *member;
};

struct seating {
    struct cycle cycle;
    uint64_t turns; /* the fewest that fit every witness */
    struct member members[MAX_MEMBERS];
    struct witness witnesses[MAX_WITNESSES]; /* the first sample on each seat */
    size_t member_count, witness_count;
    struct {
        const struct member *last;
        uint64_t last_offset;
        unsigned foretold, in_a_row;
        bool stuck;
    } kinds[CYCLE_MAX_KINDS];
};

/* NULL if it is not there, and may not or cannot be added. */
static struct seat_site *site_of(struct seats *seats, const struct hotspot_object *object,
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
    if (add && table_count(&seats->sites) < MAX_SITES)
        return table_put(&seats->sites, &key, size, sizeof(struct seat_site));
    return table_get(&seats->sites, &key, size);
}

static struct member *member_of(struct seating *seating, struct seat_site *site, size_t kind)
{
    struct member *member = seating->members, *end = member + seating->member_count;

    while (member < end && member->site != site)
        member++;
    if (member == seating->members + MAX_MEMBERS)
        return NULL;
    if (member == end) {
        seating->members[seating->member_count++] = (struct member){site, kind, 0};
        site->members++;
    }
    return site->member = member;
}

/* The first witness whose seat this is, in a loop of so many turns; or NULL. */
static const struct witness *witness_at(const struct seating *seating, uint64_t offset,
                                        uint64_t turns)
{
    uint64_t period = turns * seating->cycle.bytes;

    for (size_t i = 0; i < seating->witness_count; i++)
        if ((offset - seating->witnesses[i].offset) % period == 0)
            return &seating->witnesses[i];
    return NULL;
}

/* How many seats of the kind have been sampled: by that member, or with NULL, by any. */
static uint64_t seats_seen(const struct seating *seating, uint64_t turns, size_t kind,
                           const struct member *member)
{
    uint64_t count = 0;

    for (size_t i = 0; i < seating->witness_count; i++) {
        const struct witness *witness = &seating->witnesses[i];

        count += witness->member->kind == kind && (!member || witness->member == member) &&
                 witness_at(seating, witness->offset, turns) == witness;
    }
    return count;
}

static bool is_trusted(const struct seating *seating, size_t kind)
{
    return seating->kinds[kind].foretold >= MIN_FORETOLD &&
           seats_seen(seating, seating->turns, kind, NULL) ==
               seating->turns * seating->cycle.kinds[kind].count;
}

static bool witnesses_agree(const struct seating *seating)
{
    for (size_t i = 0; i < seating->witness_count; i++) {
        const struct witness *witness = &seating->witnesses[i];

        if (witness_at(seating, witness->offset, seating->turns)->member != witness->member)
            return false;
    }
    return true;
}

/* False if an allocation from outside the loop has moved the seats. */
static bool keeps_step(const struct seating *seating, const struct witness *sample)
{
    const struct witness *known = witness_at(seating, sample->offset, 1);
    size_t kind = sample->member->kind;

    return known ? known->member->kind == kind
                 : seats_seen(seating, 1, kind, NULL) < seating->cycle.kinds[kind].count;
}

/* A loop that was trusted has changed. Any other may just be longer than it seemed. */
static bool admit(struct seating *seating, const struct witness *sample, bool contradicts)
{
    if (seating->witness_count == MAX_WITNESSES || !keeps_step(seating, sample) ||
        (contradicts && is_trusted(seating, sample->member->kind)))
        return false;
    seating->witnesses[seating->witness_count++] = *sample;
    if (!contradicts)
        return true;
    for (size_t kind = 0; kind < seating->cycle.count; kind++)
        seating->kinds[kind].foretold = 0;
    while (++seating->turns <= MAX_TURNS)
        if (witnesses_agree(seating))
            return true;
    return false;
}

/* Returns the member that holds the sample's bytes, or NULL if it does not fit the loop. */
static struct member *seat(struct seating *seating, struct seat_site *site,
                           const struct seat_sample *sample)
{
    size_t kind = cycle_kind_of(&seating->cycle, &sample->object);
    struct member *member = kind < seating->cycle.count ? member_of(seating, site, kind) : NULL;
    const struct witness *known = witness_at(seating, sample->offset, seating->turns);

    if (!member)
        return NULL;
    if (known && known->member == member)
        seating->kinds[kind].foretold += seating->kinds[kind].last != member;
    else if (!admit(seating, &(struct witness){sample->offset, member}, known))
        return NULL;

    bool same = (sample->offset - seating->kinds[kind].last_offset) % seating->cycle.bytes == 0;
    seating->kinds[kind].in_a_row = same ? seating->kinds[kind].in_a_row + 1 : 0;
    seating->kinds[kind].stuck |= seating->kinds[kind].in_a_row >= STUCK;
    seating->kinds[kind].last = member;
    seating->kinds[kind].last_offset = sample->offset;
    return member;
}

/* The heap shows no cycle in a loop with one kind of object, but the samples do. */
static void find_loop(struct seat_watch *watch, const struct seat_sample *sample)
{
    if (!sample->cycle->count && watch->alike < MIN_ALIKE)
        return;
    watch->seating = calloc(1, sizeof(*watch->seating));
    if (!watch->seating)
        return;
    watch->seating->turns = 1;
    watch->seating->cycle = sample->cycle->count ? *sample->cycle
                                                 : (struct cycle){.kinds = {{sample->object, 1}},
                                                                  .count = 1,
                                                                  .bytes = sample->object.size};
}

void seats_hold(struct seats *seats, struct seat_watch *watch, const struct seat_sample *sample,
                struct allocation *allocation)
{
    bool alike = sample->object.size && hotspot_objects_alike(&watch->last, &sample->object) &&
                 (sample->offset - watch->last_offset) % sample->object.size == 0;

    watch->alike = alike ? watch->alike + 1 : 0;
    watch->last = sample->object;
    watch->last_offset = sample->offset;
    if (watch->seating && sample->cycle->count && sample->cycle->id != watch->seating->cycle.id)
        seats_leave(seats, watch);
    if (!watch->seating)
        find_loop(watch, sample);
    if (!watch->seating)
        return;

    struct seat_site *site = site_of(seats, &sample->object, allocation->stack, true);
    struct member *member = site ? seat(watch->seating, site, sample) : NULL;
    if (member) {
        member->held += allocation->bytes;
        allocation->objects = allocation->bytes = 0;
    } else {
        seats_leave(seats, watch);
    }
}

bool seats_add(struct seats *seats, const struct hotspot_object *object,
               const struct allocation *allocation)
{
    struct seat_site *site = site_of(seats, object, allocation->stack, false);

    if (site && site->member)
        site->member->held += allocation->bytes;
    return site && site->member;
}

static void divide_kind(struct seats *seats, struct seating *seating, size_t kind)
{
    struct member *end = seating->members + seating->member_count;
    uint64_t in_a_turn = seating->cycle.kinds[kind].count;
    bool trusted = is_trusted(seating, kind);
    double held = 0;

    seats->in_doubt |= !trusted && seating->kinds[kind].stuck && in_a_turn > 1;
    for (struct member *member = seating->members; member < end; member++)
        held += member->kind == kind ? member->held : 0;
    for (struct member *member = seating->members; member < end; member++) {
        if (member->kind != kind)
            continue;
        if (trusted)
            member->held = held * (double)seats_seen(seating, seating->turns, kind, member) /
                           (double)(seating->turns * in_a_turn);
        member->site->credit += member->held;
        member->held = 0;
    }
}

void seats_divide(struct seats *seats, struct seat_watch *watch)
{
    for (size_t kind = 0; watch->seating && kind < watch->seating->cycle.count; kind++)
        divide_kind(seats, watch->seating, kind);
}

void seats_leave(struct seats *seats, struct seat_watch *watch)
{
    seats_divide(seats, watch);
    for (size_t i = 0; watch->seating && i < watch->seating->member_count; i++) {
        struct member *member = &watch->seating->members[i];

        member->site->members--;
        if (member->site->member == member)
            member->site->member = NULL;
    }
    free(watch->seating);
    watch->seating = NULL;
}

bool seats_settle(struct seats *seats, struct allocation *allocation)
{
    struct seat_site *site = table_first(&seats->sites);
    size_t size;

    while (site && !site->credit) {
        struct seat_site *next = table_next(site);

        if (!site->members)
            table_remove(&seats->sites, site);
        site = next;
    }
    if (!site)
        return false;

    const struct site_key *key = table_key(site, &size);
    memcpy(&seats->given, &key->stack, size - offsetof(struct site_key, stack));
    *allocation = (struct allocation){.class_name = key->object.class_name,
                                      .stack = &seats->given,
                                      .bytes = site->credit,
                                      .objects = site->credit / (double)key->object.size};
    site->credit = 0;
    return true;
}
