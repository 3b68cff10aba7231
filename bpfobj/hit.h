/* What every program does first: is tracing on, is this a target, does the hit count? */
#pragma once

#include "bpfobj/kernel.h"

struct hit {
    void *context;
    struct control *control;
    struct counters *counters;
    uint32_t tgid, tid;
    uint32_t site, label;
};

#define hit_count(hit, counter) atomic_add((hit)->counters, value[counter], 1)

INLINE struct record_header hit_header(const struct hit *hit, uint32_t site)
{
    return (struct record_header){.site = site, .tgid = hit->tgid, .tid = hit->tid};
}

INLINE void hit_fill(const struct hit *hit, struct hit_record *record, uint64_t first_text,
                     uint64_t second_text)
{
    record->header = hit_header(hit, hit->site);
    record->texts[0] = first_text;
    record->texts[1] = second_text;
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
        helper_output((hit)->context, slot(map), send_cpu, record, sizeof(*(record)));             \
    } while (0)

INLINE void hit_send_hello(const struct hit *hit)
{
    struct record_header hello = hit_header(hit, RECORD_HELLO);

    hit_send(hit, MAP_OUTPUT, &hello);
}

INLINE int hit_is_target(const struct hit *hit)
{
    if (slot(SLOT_TGID))
        return 1;

    uint32_t tgid = hit->tgid;
    uint64_t *state = map_lookup(MAP_PROCESSES, &tgid);
    if (state) {
        if (slot(SLOT_INHERITED))
            return *state == PROCESS_TRACED;
        return *state != PROCESS_IGNORED;
    }
    if (!slot(SLOT_DISCOVER))
        return 0;

    uint64_t traced = PROCESS_TRACED;
    if (map_insert(MAP_PROCESSES, &tgid, &traced) == 0)
        hit_send_hello(hit);
    return 1;
}

#define hit_skipped(hit, index)                                                                    \
    (has_operand(OPERAND_SKIP + (index)) &&                                                        \
     operand((hit)->context, OPERAND_SKIP + (index)) - slot(SLOT_SKIP_LOW + (index)) <=            \
         slot(SLOT_SKIP_SPAN + (index)))

INLINE int hit_begin(struct hit *hit, void *context)
{
    uint64_t ids = helper_tgid_tid();

    hit->context = context;
    hit->tgid = ids >> 32;
    hit->tid = ids;
    /* Before the maps, because a kernel probe runs for the whole host. */
    if (slot(SLOT_TGID) && hit->tgid != slot(SLOT_TGID))
        return 0;

    uint32_t cpu = helper_cpu();
    hit->control = map_lookup(MAP_CONTROL, &cpu);
    if (!hit->control || !hit->control->active)
        return 0;
    /* These live long. A new value cannot be put on the stack before its null check. */
    opaque(hit->control);
    hit->counters = map_lookup(MAP_COUNTERS, &cpu);
    if (!hit->counters)
        return 0;
    opaque(hit->counters);
    if (!hit_is_target(hit))
        return 0;

    uint64_t names = slot(SLOT_NAMES_IN_COOKIE) ? helper_cookie(context) : slot(SLOT_NAMES);
    hit->site = names;
    hit->label = names >> NAMES_LABEL_SHIFT;
    if (slot(SLOT_STEPPED))
        hit_count(hit, COUNTER_STEPPED_HITS);
    else if (slot(SLOT_TRAPLESS))
        hit_count(hit, COUNTER_TRAPLESS_HITS);
    else
        hit_count(hit, COUNTER_HITS);
    return !hit_skipped(hit, 0) && !hit_skipped(hit, 1) && !hit_skipped(hit, 2);
}
