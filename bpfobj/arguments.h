/*
 * Copies the strings that a call's arguments point to when it begins, since they may be gone when
 * it returns. A quick call's copies are deleted here, and a slow call's by user space.
 */
#pragma once

#include "bpfobj/hit.h"

INLINE int arguments_have_strings(void)
{
    UNROLL
    for (int i = 0; i < STRING_ARGUMENT_COUNT; i++) {
        if (param(PARAM_STRING_ARGUMENT + i))
            return 1;
    }
    return 0;
}

INLINE void argument_store(const struct hit_context *hit, struct state_key *key, const int index)
{
    if (!param(PARAM_STRING_ARGUMENT + index))
        return;
    uint64_t first = operand(hit->context, OPERAND_ARG + index) & -(uint64_t)ARGUMENT_BLOCK_BYTES;
    struct argument_block block = {0};

    UNROLL
    for (int part = 0; part < ARGUMENT_BLOCKS; part++) {
        key->label = index * ARGUMENT_BLOCKS + part;
        if (helper_read(&block, sizeof(block), first + part * sizeof(block)) == 0)
            map_replace(MAP_ARGUMENTS, key, &block);
    }
}

/* Copies all the blocks that may hold each string, and returns their id. */
INLINE uint64_t arguments_store(const struct hit_context *hit)
{
    if (!arguments_have_strings())
        return 0;

    struct state_key key = {.tgid = hit->tgid, .owner = hit->tid, .position = helper_time_ns()};

    UNROLL
    for (int i = 0; i < STRING_ARGUMENT_COUNT; i++)
        argument_store(hit, &key, i);
    return key.position;
}

INLINE void arguments_delete(const struct hit_context *hit, uint32_t tid, uint64_t id)
{
    struct state_key key = {.tgid = hit->tgid, .owner = tid, .position = id};

    UNROLL
    for (int i = 0; i < STRING_ARGUMENT_COUNT; i++) {
        if (!param(PARAM_STRING_ARGUMENT + i))
            continue;
        UNROLL
        for (int part = 0; part < ARGUMENT_BLOCKS; part++) {
            key.label = i * ARGUMENT_BLOCKS + part;
            map_delete(MAP_ARGUMENTS, &key);
        }
    }
}
