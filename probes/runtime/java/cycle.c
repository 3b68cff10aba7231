#include "probes/runtime/java/cycle.h"

#include "compat/util/text.h"

#define FIRST_RUNS 48
#define MAX_RUNS 512
#define MAX_SITES 1024
/* A look is expensive, so a thread that is in no cycle gets one after ever more refills. */
#define MIN_REFILLS_BETWEEN_LOOKS 4
#define MAX_REFILLS_BETWEEN_LOOKS 256

struct site_key {
    uint64_t cycle;
    struct hotspot_object object;
};

struct cycle_site {
    bool sampled;
    uint64_t misses;
    double owed;
    struct stack stack;
};

static bool repeats_after(const struct hotspot_run *runs, size_t count, size_t period)
{
    for (size_t i = period; i < count; i++) {
        if (runs[i].count != runs[i - period].count ||
            !hotspot_objects_alike(&runs[i].object, &runs[i - period].object))
            return false;
    }
    return true;
}

size_t cycle_kind_of(const struct cycle *cycle, const struct hotspot_object *object)
{
    size_t kind = 0;

    while (kind < cycle->count && !hotspot_objects_alike(&cycle->kinds[kind].object, object))
        kind++;
    return kind;
}

static bool add_run(struct cycle *cycle, const struct hotspot_run *run)
{
    size_t kind = cycle_kind_of(cycle, &run->object);

    if (kind == CYCLE_MAX_KINDS)
        return false;
    if (kind == cycle->count)
        cycle->kinds[cycle->count++].object = run->object;
    cycle->kinds[kind].count += run->count;
    cycle->bytes += run->count * run->object.size;
    cycle->id += run->count * run->object.size * (uintptr_t)run->object.class_name;
    return true;
}

void cycle_find(const struct hotspot_run *runs, size_t count, struct cycle *cycle)
{
    size_t whole = count > 2 ? count - 2 : 0, period = 2;
    bool found;

    while (2 * period <= whole && !repeats_after(runs + 1, whole, period))
        period++;
    found = 2 * period <= whole;
    *cycle = (struct cycle){0};
    for (size_t i = 1; found && i <= period; i++)
        found = add_run(cycle, &runs[i]);
    if (!found)
        cycle->count = 0;
}

/* True if a whole number of turns leads to the first object again, far into the buffer. */
static bool goes_on(const struct cycle_watch *watch, struct hotspot *jvm, uint64_t turn)
{
    uint64_t far = watch->size / 4 * 3 / turn * turn;
    struct hotspot_run run;

    return hotspot_read_objects(jvm, watch->start + far, 64, &run, 1) &&
           hotspot_objects_alike(&run.object, &watch->first);
}

/* False if the buffer has been collected and used again, or the JVM is gone. */
static bool read_cycle(const struct cycle_watch *watch, struct hotspot *jvm, struct cycle *cycle)
{
    struct hotspot_run runs[MAX_RUNS];

    for (size_t wanted = FIRST_RUNS;; wanted = MAX_RUNS) {
        size_t count = hotspot_read_objects(jvm, watch->start, watch->size, runs, wanted);

        if (!count || !hotspot_objects_alike(&runs[0].object, &watch->first))
            return false;
        cycle_find(runs, count, cycle);
        if (cycle->count || count < wanted || wanted == MAX_RUNS)
            return true;
    }
}

static void look(struct cycle_watch *watch, struct hotspot *jvm)
{
    struct cycle found;

    if (!read_cycle(watch, jvm, &found))
        return;
    if (found.count && (found.id == watch->cycle.id || goes_on(watch, jvm, found.bytes))) {
        watch->cycle = found;
        watch->doubted = false;
    } else if (watch->doubted) {
        watch->cycle.count = 0;
    } else {
        /* One buffer can be cut short by a collection. */
        watch->doubted = true;
    }
}

void cycle_watch_refill(struct cycle_watch *watch, struct hotspot *jvm,
                        const struct hotspot_object *object, uint64_t start, uint64_t size)
{
    if (watch->start && (watch->cycle.count || !watch->refills_to_look--)) {
        look(watch, jvm);
        if (watch->cycle.count)
            watch->vain_looks = 0;
        else if (MIN_REFILLS_BETWEEN_LOOKS + watch->vain_looks < MAX_REFILLS_BETWEEN_LOOKS)
            watch->vain_looks++;
        watch->refills_to_look = MIN_REFILLS_BETWEEN_LOOKS + watch->vain_looks - 1;
    }
    watch->first = *object;
    watch->start = start;
    watch->size = size;
}

/* NULL if there is no room: the sample then keeps that share. */
static struct cycle_site *site_of(struct table *sites, const struct cycle *cycle, size_t kind)
{
    struct site_key key = {cycle->id, cycle->kinds[kind].object};

    if (table_count(sites) >= MAX_SITES)
        return table_get(sites, &key, sizeof(key));
    return table_put(sites, &key, sizeof(key), sizeof(struct cycle_site));
}

void cycle_share(struct table *sites, const struct cycle *cycle,
                 const struct hotspot_object *object, struct allocation *allocation)
{
    size_t own = cycle_kind_of(cycle, object);
    double weight = allocation->bytes;

    for (size_t kind = 0; own < cycle->count && kind < cycle->count; kind++) {
        const struct hotspot_run *run = &cycle->kinds[kind];
        struct cycle_site *site = site_of(sites, cycle, kind);
        double share = weight * run->count * run->object.size / cycle->bytes;

        if (site && kind == own) {
            stack_copy_frames(&site->stack, allocation->stack);
            site->sampled = true;
            allocation->bytes += site->owed;
            site->owed = 0;
        } else if (site) {
            site->owed += share;
            site->misses++;
            allocation->bytes -= share;
        }
        allocation->objects = allocation->bytes / object->size;
    }
}

bool cycle_settle(struct table *sites, struct allocation *allocation, struct hotspot_object *object,
                  uint64_t *misses)
{
    struct cycle_site *site = table_first(sites);

    while (site && !site->owed)
        site = table_next(site);
    if (!site) {
        if (table_count(sites) >= MAX_SITES)
            table_clear(sites);
        return false;
    }

    const struct site_key *key = table_key(site, NULL);
    *object = key->object;
    *misses = site->sampled ? 0 : site->misses;
    if (!site->stack.depth)
        stack_push_name(&site->stack, FRAME_MARK, text_format(CYCLE_UNSAMPLED));
    *allocation = (struct allocation){.class_name = key->object.class_name,
                                      .stack = &site->stack,
                                      .bytes = site->owed,
                                      .objects = site->owed / key->object.size};
    site->owed = 0;
    return true;
}
