/*
 * A loop that allocates the same objects in the same order fills each TLAB alike, so the same
 * object crosses the end every time, and its samples would stand for the whole loop. Such a cycle
 * can be read from a full TLAB, and then each sample is shared out as the cycle's bytes are.
 */
#pragma once

#include "compat/util/table.h"
#include "probes/runtime/common/runtime.h"
#include "symbolize/java/hotspot.h"

#define CYCLE_MAX_KINDS 32
#define CYCLE_UNSAMPLED "[unsampled site]"

/* How many objects of each class and size one turn makes. Without a cycle, count is 0. */
struct cycle {
    struct hotspot_run kinds[CYCLE_MAX_KINDS];
    size_t count;
    uint64_t bytes;
    uint64_t id; /* the same wherever the turn begins */
};

/* Finds the cycle that the runs repeat at least twice. The first and last may be partial. */
void cycle_find(const struct hotspot_run *runs, size_t count, struct cycle *cycle);
/* The object's index in kinds, or count if it is not there. */
size_t cycle_kind_of(const struct cycle *cycle, const struct hotspot_object *object);

/* One thread's. Zeroed at first. */
struct cycle_watch {
    struct cycle cycle;
    struct hotspot_object first; /* in the buffer that it is filling */
    uint64_t start, size;
    unsigned refills_to_look, vain_looks;
    bool doubted;
};

/* The thread has taken a new buffer for this object, so its last one is full and can be read. */
void cycle_watch_refill(struct cycle_watch *watch, struct hotspot *jvm,
                        const struct hotspot_object *object, uint64_t start, uint64_t size);

/*
 * If the sampled object is in the cycle, takes the other kinds' shares off the allocation, and
 * keeps them in sites, one table for each process, for the next sample of each.
 */
void cycle_share(struct table *sites, const struct cycle *cycle,
                 const struct hotspot_object *object, struct allocation *allocation);
/*
 * Gives out what is kept for one kind, with the stack at which it was last sampled, or else with
 * CYCLE_UNSAMPLED and the number of samples that have missed it. False once nothing is left.
 */
bool cycle_settle(struct table *sites, struct allocation *allocation, struct hotspot_object *object,
                  uint64_t *misses);
