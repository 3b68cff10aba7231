/*
 * Finds the hash that walk_stack() would, with one read for several frames, and stores nothing.
 * It loops, and indexes the BPF stack with a variable: only behind PARAM_STACK_WINDOW.
 */
#pragma once

#include "bpfobj/walk.h"

#define PAGE_BYTES 4096
#define WINDOW_BYTES 192
#define WINDOW_LAST_FRAME (WINDOW_BYTES - sizeof(struct saved_frame))

struct window {
    uint64_t start;
    uint64_t words[WINDOW_BYTES / sizeof(uint64_t)];
};

/* The window stays within the frame's page, since the next one may not be resident. */
INLINE int window_move(struct window *window, uint64_t frame)
{
    uint64_t room = PAGE_BYTES - frame % PAGE_BYTES;

    if (room - sizeof(struct saved_frame) <= WINDOW_LAST_FRAME)
        frame += room - WINDOW_BYTES;
    window->start = frame;
    return helper_read(window->words, sizeof(window->words), frame) == 0;
}

/* False if the frame cannot be read. */
INLINE int window_frame(struct window *window, uint64_t frame, struct saved_frame *saved)
{
    if (frame - window->start > WINDOW_LAST_FRAME && !window_move(window, frame))
        return 0;

    uint64_t index = (frame - window->start) / sizeof(uint64_t);
    /* The verifier wants to see the bound. */
    opaque(index);
    if (index > WINDOW_LAST_FRAME / sizeof(uint64_t))
        return 0;
    *saved = (struct saved_frame){window->words[index], window->words[index + 1]};
    return 1;
}

/* False if not even the caller can be read. */
INLINE int window_begin(const struct hit_context *hit, struct window *window, struct walk *walk)
{
    const struct registers *registers = hit->context;
    uint64_t top = operand(hit->context, OPERAND_POSITION) - sizeof(uint64_t);
    struct saved_frame saved;

    if (!window_move(window, top) || !window_frame(window, top, &saved))
        return 0;
    walk->hash = walk_begin(registers->value[CPU_IP], saved.return_address);
    walk->frame_pointer = registers->value[CPU_BP];
    if (param(PARAM_OWNS_FRAME)) {
        if (!window_frame(window, walk->frame_pointer, &saved))
            return 0;
        walk->frame_pointer = saved.caller;
    }
    return 1;
}

INLINE int window_walk(const struct hit_context *hit, struct walk *walk)
{
    struct window window;
    struct saved_frame saved;

    if (!window_begin(hit, &window, walk))
        return 0;
    ROLLED
    for (uint64_t depth = 2; depth < STACK_CHUNKS * CHUNK_FRAMES && walk->frame_pointer; depth++) {
        if (!window_frame(&window, walk->frame_pointer, &saved))
            break;
        walk_step(walk, &saved);
    }
    walk->truncated = walk->frame_pointer != 0;
    return 1;
}
