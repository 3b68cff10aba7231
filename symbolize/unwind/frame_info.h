/* All that is needed of one instruction to name its frame and to leave it. Cached in its file. */
#pragma once

#include "symbolize/unwind/frame_rule.h"

enum frame_kind {
    FRAME_RULE,
    FRAME_EXPRESSION, /* libunwind has to see each such frame */
    FRAME_SIGNAL,
    FRAME_UNDESCRIBED, /* only a frame pointer can lead on */
    FRAME_OUTERMOST,
    FRAME_DEAD_END, /* its caller is on another stack, or nothing tells where */
};

struct frame_info {
    enum frame_kind kind;
    bool interrupts; /* it was not called: its "return address" is where the caller stopped */
    struct frame_rule rule;
    struct frame_entry entry;
    size_t depth;
    const char *names[]; /* interned; inlined functions first, and the one that holds them last */
};

/* For a return address, pass it - 1. NULL without memory; valid until the next call. */
const struct frame_info *frame_info_at(struct elf_file *file, uint64_t address);
