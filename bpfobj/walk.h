/*
 * Walks frame pointers and stores the stack in MAP_CHUNKS. Unlike a stack map, this works on 4.5,
 * keeps the direct caller at a function's entry, and has no buckets for stacks to collide in.
 */
#pragma once

#include "bpfobj/hit.h"

/* Not hash_add(): unrolled for every frame, that would pass the 4,096 instructions of Linux 4.5. */
#define WALK_MULTIPLIER 0x7feb352d

struct walk {
    uint64_t hash; /* names the stack so far */
    uint64_t frame_pointer;
    uint32_t truncated;
};

struct saved_frame {
    uint64_t caller, return_address;
};

INLINE uint64_t walk_begin(uint64_t here, uint64_t caller)
{
    return hash_add(hash_add(1, here), caller);
}

INLINE void walk_step(struct walk *walk, const struct saved_frame *saved)
{
    walk->hash = walk->hash * WALK_MULTIPLIER + saved->return_address;
    walk->frame_pointer = saved->caller;
}

/* True if the stack goes on past this chunk. */
INLINE int walk_fill(struct walk *walk, struct chunk *chunk, const int first)
{
    struct saved_frame saved = {0};

    UNROLL
    for (int i = first; i < CHUNK_FRAMES; i++) {
        if (!walk->frame_pointer)
            return 0;
        if (helper_read(&saved, sizeof(saved), walk->frame_pointer))
            return 0;
        chunk->frames[i] = saved.return_address;
        walk_step(walk, &saved);
    }
    return walk->frame_pointer != 0;
}

/* False if the map is full. */
INLINE int walk_stack(const struct hit_context *hit, struct walk *walk)
{
    uint64_t here = ((const struct registers *)hit->context)->value[CPU_IP];
    uint64_t caller = operand(hit->context, OPERAND_RETURN_ADDRESS);
    struct chunk chunk = {.frames = {here, caller}};

    walk->hash = walk_begin(here, caller);
    walk->frame_pointer = operand(hit->context, OPERAND_CALLER_FRAME);
    UNROLL
    for (int i = 0; i < STACK_CHUNKS; i++) {
        int more = i == 0 ? walk_fill(walk, &chunk, 2) : walk_fill(walk, &chunk, 0);
        uint64_t hash = walk->hash;

        if (!hit_store(hit, MAP_CHUNKS, COUNTER_CHUNKS_STORED, &hash, &chunk))
            return 0;
        if (!more)
            break;
        if (i + 1 < STACK_CHUNKS)
            chunk = (struct chunk){.inner = walk->hash};
    }
    /* A whole stack ends in a null frame pointer. */
    walk->truncated = walk->frame_pointer != 0;
    return 1;
}
