#include "core/modes/aggregates.h"

#include "compat/util/error.h"

/*
 * An aggregate with no target belongs to a bystander, or to a process whose id mapping is late or
 * lost. Such a process is made to send the mapping again, and its aggregates wait for that.
 */
static void count_unclaimed(struct tracer *tracer, const struct aggregate_key *key)
{
    uint64_t state;

    if (maps_lookup(tracer_maps(tracer), MAP_PROCESSES, &key->tgid, &state) &&
        state != PROCESS_IGNORED) {
        maps_delete(tracer_maps(tracer), MAP_PROCESSES, &key->tgid);
        tracer_losses(tracer)->counts[LOSS_UNCLAIMED] += events_dropped(tracer_events(tracer)) > 0;
    }
}

static int take_gain(const struct mode *mode, const struct aggregate *now, aggregates_fn take)
{
    struct targets *targets = tracer_targets(mode->tracer);
    const struct aggregate_key *key = table_key(now, NULL);
    struct target *target = process_table_by_tgid(&targets->processes, key->tgid);
    struct aggregate gain = {.max = now->max};
    bool gained = false;

    if (!target) {
        count_unclaimed(mode->tracer, key);
        return 0;
    }
    struct aggregate *before = table_put(&targets->aggregates, key, sizeof(*key), sizeof(*before));
    if (!before)
        return error_no_memory();
    for (int i = 0; i < FIELD_COUNT; i++) {
        gain.fields[i] = now->fields[i] - before->fields[i];
        gained |= gain.fields[i] != 0;
    }
    *before = *now;
    return gained ? take(mode->planner.state, target, key, &gain) : 0;
}

int aggregates_collect(const struct mode *mode, aggregates_fn take)
{
    struct table entries = {0};
    struct maps *maps = tracer_maps(mode->tracer);
    int err = maps_read(maps, MAP_AGGREGATES, &entries) ?: maps_read(maps, MAP_STACKLESS, &entries);

    tracer_losses(mode->tracer)->counts[LOSS_UNCLAIMED] = 0;
    for (struct aggregate *now = table_first(&entries); !err && now; now = table_next(now))
        err = take_gain(mode, now, take);
    table_clear(&entries);
    return err;
}
