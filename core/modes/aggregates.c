#include "core/modes/aggregates.h"

#include "compat/util/error.h"

/*
 * The sums of a process that no target stands for belong to a bystander, or to one whose hello is
 * late or lost. The latter is made to send another, and its sums wait for that.
 */
static void count_unclaimed(struct tracer *tracer, const struct total_key *key)
{
    uint64_t state;

    if (maps_lookup(tracer->maps, MAP_PROCESSES, &key->tgid, &state) && state != PROCESS_IGNORED) {
        maps_delete(tracer->maps, MAP_PROCESSES, &key->tgid);
        tracer->losses.counts[LOSS_UNCLAIMED] += events_dropped(tracer->events) > 0;
    }
}

static int take_gain(struct tracer *tracer, const struct total *now, totals_fn take)
{
    const struct total_key *key = table_key(now, NULL);
    struct target *target = roster_by_tgid(&tracer->roster, key->tgid);
    struct total gain = {.max = now->max};
    bool gained = false;

    if (!target) {
        count_unclaimed(tracer, key);
        return 0;
    }
    struct total *before = table_put(&tracer->totals, key, sizeof(*key), sizeof(*before));
    if (!before)
        return error_no_memory();
    for (int i = 0; i < SUM_COUNT; i++) {
        gain.sums[i] = now->sums[i] - before->sums[i];
        gained |= gain.sums[i] != 0;
    }
    *before = *now;
    return gained ? take(tracer, target, key, &gain) : 0;
}

int totals_collect(struct tracer *tracer, const struct target *only, totals_fn take)
{
    struct table entries = {0};
    int err = maps_read(tracer->maps, MAP_TOTALS, &entries);

    if (!only)
        tracer->losses.counts[LOSS_UNCLAIMED] = 0;
    for (struct total *now = table_first(&entries); !err && now; now = table_next(now)) {
        const struct total_key *key = table_key(now, NULL);

        if (!only || roster_by_tgid(&tracer->roster, key->tgid) == only)
            err = take_gain(tracer, now, take);
    }
    table_clear(&entries);
    return err;
}

void totals_forget(struct table *totals, const struct table *tgids)
{
    for (struct total *total = table_first(totals), *next; total; total = next) {
        next = table_next(total);
        if (table_get(tgids, table_key(total, NULL), sizeof(uint32_t)))
            table_remove(totals, total);
    }
}
