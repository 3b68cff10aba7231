#include "core/modes/aggregates.h"

#include "compat/util/error.h"

/*
 * The sums of a process that no target stands for belong to a bystander, or to one whose hello is
 * late or lost. The latter is made to send another, and its sums wait for that.
 */
static void count_unclaimed(struct tracer *tracer, const struct aggregate_key *key)
{
    uint64_t state;

    if (maps_lookup(tracer->maps, MAP_PROCESSES, &key->tgid, &state) && state != PROCESS_IGNORED) {
        maps_delete(tracer->maps, MAP_PROCESSES, &key->tgid);
        tracer->losses.counts[LOSS_UNCLAIMED] += events_dropped(tracer->events) > 0;
    }
}

static int take_gain(struct tracer *tracer, const struct aggregate *now, aggregates_fn take)
{
    const struct aggregate_key *key = table_key(now, NULL);
    struct target *target = process_table_by_tgid(&tracer->processes, key->tgid);
    struct aggregate gain = {.max = now->max};
    bool gained = false;

    if (!target) {
        count_unclaimed(tracer, key);
        return 0;
    }
    struct aggregate *before = table_put(&tracer->totals, key, sizeof(*key), sizeof(*before));
    if (!before)
        return error_no_memory();
    for (int i = 0; i < FIELD_COUNT; i++) {
        gain.fields[i] = now->fields[i] - before->fields[i];
        gained |= gain.fields[i] != 0;
    }
    *before = *now;
    return gained ? take(tracer, target, key, &gain) : 0;
}

int aggregates_collect(struct tracer *tracer, const struct target *only, aggregates_fn take)
{
    struct table entries = {0};
    int err = maps_read(tracer->maps, MAP_AGGREGATES, &entries);

    if (!only)
        tracer->losses.counts[LOSS_UNCLAIMED] = 0;
    for (struct aggregate *now = table_first(&entries); !err && now; now = table_next(now)) {
        const struct aggregate_key *key = table_key(now, NULL);

        if (!only || process_table_by_tgid(&tracer->processes, key->tgid) == only)
            err = take_gain(tracer, now, take);
    }
    table_clear(&entries);
    return err;
}

void aggregates_forget(struct table *totals, const struct table *tgids)
{
    for (struct aggregate *aggregate = table_first(totals), *next; aggregate; aggregate = next) {
        next = table_next(aggregate);
        if (table_get(tgids, table_key(aggregate, NULL), sizeof(uint32_t)))
            table_remove(totals, aggregate);
    }
}
