/* What every program does first: is tracing on, is this a target, does the hit count? */
#pragma once

#include "bpfobj/kernel.h"

struct hit_context {
    void *context;
    struct control *control;
    struct counters *counters;
    uint32_t tgid, tid;
    uint32_t site, label;
};

#define hit_count(hit, counter) atomic_add((hit)->counters, value[counter], 1)

INLINE struct state_key thread_key(const struct hit_context *hit, uint32_t label)
{
    return (struct state_key){.tgid = hit->tgid, .label = label, .owner = hit->tid};
}

/* Adds to MAP_STRINGS or MAP_CHUNKS unless the hash is there. False if the map is full. */
#define hit_store(hit, map, counter, hash, value)                                                  \
    ({                                                                                             \
        int store_err = map_lookup(map, hash) ? ALREADY_THERE : map_insert(map, hash, value);      \
        if (!store_err)                                                                            \
            hit_count(hit, counter);                                                               \
        !store_err || store_err == ALREADY_THERE;                                                  \
    })

INLINE struct record_header hit_header(const struct hit_context *hit, uint32_t site)
{
    return (struct record_header){.site = site, .tgid = hit->tgid, .tid = hit->tid};
}

INLINE void hit_fill(const struct hit_context *hit, struct hit_record *record,
                     uint64_t first_string, uint64_t second_string)
{
    record->header = hit_header(hit, hit->site);
    record->strings[0] = first_string;
    record->strings[1] = second_string;
    UNROLL
    for (int i = 0; i < RECORD_VALUES; i++)
        record->values[i] = operand(hit->context, OPERAND_ARG + i);
    record->header.faulted = operand(hit->context, OPERAND_FAULTS);
}

/* A full ring gives no error, so user space finds the loss by comparing with COUNTER_SENT. */
#define hit_send(hit, map, record)                                                                 \
    do {                                                                                           \
        hit_count(hit, COUNTER_SENT);                                                              \
        uint64_t send_cpu = helper_cpu();                                                          \
        helper_output((hit)->context, param(map), send_cpu, record, sizeof(*(record)));            \
    } while (0)

INLINE void hit_send_id_mapping(const struct hit_context *hit)
{
    struct record_header mapping = hit_header(hit, RECORD_ID_MAPPING);

    hit_send(hit, MAP_OUTPUT, &mapping);
}

INLINE int hit_is_target(const struct hit_context *hit)
{
    if (param(PARAM_TGID))
        return 1;

    uint32_t tgid = hit->tgid;
    uint64_t *state = map_lookup(MAP_PROCESSES, &tgid);
    if (state) {
        if (param(PARAM_INHERITED))
            return *state == PROCESS_TRACED;
        return *state != PROCESS_IGNORED;
    }
    if (!param(PARAM_DISCOVER))
        return 0;

    uint64_t traced = PROCESS_TRACED;
    int err = map_insert(MAP_PROCESSES, &tgid, &traced);
    if (!err)
        hit_send_id_mapping(hit);
    if (!err || err == ALREADY_THERE)
        return 1;
    /* User space could never tell us to ignore this process. */
    hit_count(hit, COUNTER_MAP_FULL);
    return 0;
}

INLINE int hit_filtered_out(const struct hit_context *hit, const int index)
{
    if (!has_operand(OPERAND_FILTER + index))
        return 0;
    uint64_t value = operand(hit->context, OPERAND_FILTER + index);
    if (has_operand(OPERAND_FILTER_ORIGIN + index))
        value -= operand(hit->context, OPERAND_FILTER_ORIGIN + index);
    return value - param(PARAM_FILTER_LOW + index) <= param(PARAM_FILTER_SPAN + index);
}

INLINE int hit_begin(struct hit_context *hit, void *context)
{
    uint64_t task = helper_tgid_tid();

    hit->context = context;
    hit->tgid = task >> 32;
    hit->tid = task;
    /* Before the maps, because a kernel probe runs for the whole host. */
    if (param(PARAM_TGID) && hit->tgid != param(PARAM_TGID))
        return 0;

    uint32_t cpu = helper_cpu();
    hit->control = map_lookup(MAP_CONTROL, &cpu);
    if (!hit->control || !hit->control->active)
        return 0;
    hit->counters = map_lookup(MAP_COUNTERS, &cpu);
    if (!hit->counters)
        return 0;
    if (!hit_is_target(hit))
        return 0;

    uint64_t ids = param(PARAM_IDS_IN_COOKIE) ? helper_cookie(context) : param(PARAM_IDS);
    hit->site = ids;
    hit->label = ids >> IDS_LABEL_SHIFT;
    if (param(PARAM_STEPPED))
        hit_count(hit, COUNTER_STEPPED_HITS);
    else if (param(PARAM_TRAPLESS))
        hit_count(hit, COUNTER_TRAPLESS_HITS);
    else
        hit_count(hit, COUNTER_HITS);
    if (hit_filtered_out(hit, 0))
        return 0;
    /* This keeps the value for the operands that start from it. */
    if (has_operand(OPERAND_FRAME))
        operand(context, OPERAND_FRAME);
    return !hit_filtered_out(hit, 1) && !hit_filtered_out(hit, 2);
}
