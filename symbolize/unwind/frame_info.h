/* All that is needed of one instruction to name its frame and to leave it. Cached in its file. */
#pragma once

#include "symbolize/unwind/frame_rule.h"

enum caller_method {
    CALLER_BY_RULE,
    CALLER_BY_EXPRESSION, /* libunwind has to see each such frame */
    CALLER_BY_SIGNAL_FRAME,
    CALLER_BY_FRAME_POINTER, /* only a frame pointer can lead on */
    CALLER_ON_OTHER_STACK,   /* and the frame pointer leads there */
    CALLER_IF_PARENT,        /* by the rule; but a thread that clone has just made has none */
    CALLER_NONE,
    CALLER_UNKNOWN,
};

struct frame_info {
    enum caller_method method;
    bool interrupts; /* it was not called: its "return address" is where the caller stopped */
    const char *passed_caller; /* as in struct code_frame */
    struct frame_rule rule;
    struct frame_entry entry;
    const char *start_name; /* of code without a name: "FILE+0xSTART" of its function, or NULL */
    size_t depth;
    /* Inlined functions first, and last the one that holds them. They have no addresses. */
    struct frame frames[];
};

/* For a return address, pass it - 1. NULL without memory; valid until the next call. */
const struct frame_info *frame_info_at(struct elf_file *file, uint64_t address);
