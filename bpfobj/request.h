/* A request for memory: its size, whether it has been counted already, and whether to sample it. */
#pragma once

#include "bpfobj/hit.h"

#define ARG_SIZE (OPERAND_ARG + 0)
#define ARG_FACTOR (OPERAND_ARG + 1)
#define ARG_KIND (OPERAND_ARG + 2)
#define ARG_EXTRA (OPERAND_ARG + 3)
#define ARG_OUT (OPERAND_ARG + 4)

/* The mean size is a moving average over about this many allocations. */
#define MEAN_WINDOW 4096
/* Sampling takes larger allocations to be this large, so that its arithmetic cannot overflow. */
#define MAX_SAMPLED_SIZE (1ULL << 40)

struct request {
    uint64_t bytes, kind;
    struct chance chance;
};

INLINE struct state_key forwarded_key(const struct hit_context *hit)
{
    return thread_key(hit, LABEL_FORWARDED);
}

/* True if the request has come from another entry point of the allocator, which counted it. */
INLINE int is_forwarded(const struct hit_context *hit)
{
    if (param(PARAM_JUMPED_TO)) {
        struct state_key key = forwarded_key(hit);

        if (map_lookup(MAP_SCOPES, &key) && map_delete(MAP_SCOPES, &key) == 0)
            return 1;
    }
    if (!param(PARAM_INNER_CALLER))
        return 0;

    uint64_t caller = operand(hit->context, OPERAND_RETURN_ADDRESS);
    caller -= ((const struct registers *)hit->context)->value[CPU_IP];
    UNROLL
    for (int i = 0; i < MAX_INNER_CALLERS; i++) {
        if (param(PARAM_INNER_CALLER + i) && caller == param(PARAM_INNER_CALLER + i))
            return 1;
    }
    return 0;
}

/* False if a request of this size allocates nothing. */
INLINE int read_size(void *context, uint64_t *bytes)
{
    uint64_t size = operand(context, ARG_SIZE);
    uint64_t limit = param(PARAM_MAX_SIZE);

    if (has_operand(ARG_FACTOR)) {
        uint64_t factor = operand(context, ARG_FACTOR);

        if (factor && size > limit / factor)
            return 0;
        size *= factor;
    }
    *bytes = size;
    return size <= limit && size >= param(PARAM_MIN_SIZE);
}

INLINE uint64_t random_next(struct counters *counters)
{
    /* Without a seed, every run on a repeating program would have the same error. */
    if (!counters->random)
        counters->random = helper_time_ns();
    counters->random += 0x2545f4914f6cdd1dULL;
    return hash_add(hash_add(0, counters->random), 0) >> 8;
}

/* Picks one in each block of N. Its place is random, so that a periodic program hides no site. */
INLINE int sample_one_in_n(struct counters *counters)
{
    uint64_t left = counters->block_left;

    if (!left) {
        left = param(PARAM_SAMPLE_COUNT);
        counters->block_pick = random_next(counters) % left;
    }
    counters->block_left = --left;
    return left == counters->block_pick;
}

/*
 * Picks an allocation with the probability (1 + size / mean size) / period. Half of the samples are
 * thus spread evenly over objects and half over bytes, so both can be estimated well.
 *
 * The period doubles as the ring fills: a burst makes the estimate coarser, and loses nothing.
 */
INLINE int sample_adaptively(const struct hit_context *hit, uint64_t backlog,
                             struct request *request)
{
    struct counters *counters = hit->counters;
    uint64_t size = request->bytes < MAX_SAMPLED_SIZE ? request->bytes : MAX_SAMPLED_SIZE;
    uint64_t recent = counters->recent_bytes - counters->recent_bytes / MEAN_WINDOW + size;
    uint64_t mean = recent / MEAN_WINDOW + 1;

    counters->recent_bytes = recent;
    request->chance.in = CHANCE_UNIT + size * CHANCE_UNIT / mean;
    request->chance.of = CHANCE_UNIT * hit->control->period << backlog / hit->control->backlog_step;
    return random_next(counters) % request->chance.of < request->chance.in;
}

/* How many records of this CPU user space has yet to read. */
INLINE uint64_t ring_backlog(const struct hit_context *hit)
{
    uint64_t sent = hit->counters->value[COUNTER_SENT], consumed = hit->control->consumed;

    return sent > consumed ? sent - consumed : 0;
}
