/* How a stack's frames are shown. Every subcommand and every format goes through here. */
#pragma once

#include "compat/util/buffer.h"
#include "symbolize/unwind/stack.h"

/* Room for a user and a kernel stack, their marks, the divider and one more. */
#define FRAMES_MAX (2 * STACK_MAX_FRAMES + 4)

/* Stands between the kernel's frames and the user's. */
#define FRAMES_DIVIDER "-"

struct frame_style {
    bool lines;  /* --lines */
    bool native; /* --native */
};

/* A frame as it is shown. Labels are interned, so they can be compared by address. */
struct label {
    const char *text; /* "NAME", "NAME (FILE)" or "NAME (FILE:LINE)", with no ';' */
    const char *name;
    const char *file; /* NULL and 0 unless the text has them */
    uint32_t line;
};

/* Innermost first. */
struct frames {
    size_t depth;
    const struct label *labels[FRAMES_MAX];
};

/* The name with each ';', which separates folded frames, turned into ':'. */
const char *frame_name(const char *interned);

void frames_add(struct frames *frames, const char *interned);
/* Adds "[truncated]" after a stack whose outermost frames are missing. stack may be NULL. */
void frames_add_stack(struct frames *frames, const struct stack *stack, struct frame_style style);
/* The kernel's frames, a divider if there are both, and the user's. Either may be NULL. */
void frames_add_both(struct frames *frames, const struct stack *kernel, const struct stack *user,
                     struct frame_style style);

bool labels_are_truncated(const struct label *const *labels, size_t count);
/* One indented line for each. */
void labels_add_text(const struct label *const *labels, size_t count, struct buffer *out);
void labels_add_json(const struct label *const *labels, size_t count, const char *key,
                     struct buffer *out);
