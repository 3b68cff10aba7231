/* When to take a glimpse (probes/attach/glimpse.h), and of which target. */
#pragma once

#include "core/run/tracer.h"

/* Starts zeroed. */
struct glimpses {
    pid_t pid; /* of the one that is under way, or 0 */
    bool given_up;
    unsigned fruitful; /* how many have seen anything */
    uint64_t ended_ns, pause_ns;
    uint64_t summed, received; /* samples and records, when the last one began */
    struct total_key cue;      /* the largest sum that none has seen */
    double cue_objects;        /* 0 without a cue */
    struct table tries;        /* how often each stack has been the cue */
};

typedef int (*glimpses_fn)(struct tracer *tracer, const struct target *target);

/* False if they could use up what --max-overhead allows. */
bool glimpses_affordable(const struct run_config *config);
/* Starts one if it is due. When one's records have all come, has that target's sums collected. */
int glimpses_tend(struct tracer *tracer, struct glimpses *glimpses, glimpses_fn collect);
/* Has the next one wait for the stack of this sum, unless another has more objects. */
void glimpses_suggest(struct glimpses *glimpses, const struct total_key *key, double objects);
void glimpses_clear(struct glimpses *glimpses);
