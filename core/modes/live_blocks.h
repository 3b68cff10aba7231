/* The blocks that have not been freed: BPF's map of them, their stacks, and anonymous mappings. */
#pragma once

#include "core/run/tracer.h"

/* Set the tracer, and thins if blocks are sampled adaptively; the rest starts zeroed. */
struct live_blocks {
    struct tracer *tracer;
    bool thins;
    uint64_t min_period; /* of the sampling, so that the map does not fill */

    struct table stacks;   /* each distinct one, as a key */
    struct table origins;  /* by a block's id */
    struct table mappings; /* by tgid and address */
    size_t sweep_at;       /* so many origins */
};

int live_blocks_record(struct live_blocks *live, struct target *target, const struct site *site,
                       const struct event *event);
/* Forgets what has been freed, if enough has piled up. Call it often. */
int live_blocks_upkeep(struct live_blocks *live);

typedef int (*live_block_fn)(void *context, struct target *target,
                             const struct allocation *allocation);
int live_blocks_list(struct live_blocks *live, live_block_fn take, void *context);
void live_blocks_clear(struct live_blocks *live);
