/* Stacks with two values each, summed: objects and bytes, or calls and time. Zeroed, it is empty.
 */
#pragma once

#include <sys/types.h>

#include "compat/util/buffer.h"
#include "compat/util/table.h"
#include "symbolize/unwind/stack.h"

/* Room for a user and a kernel stack, their marks, the divider and the function. */
#define FRAMES_MAX (2 * STACK_MAX_FRAMES + 4)

/* A stack as it is shown: interned names with no ';', innermost first. */
struct frames {
    size_t depth;
    const char *names[FRAMES_MAX];
};

/* The name with each ';' turned into ':'. */
const char *frame_name(const char *interned);
void frames_add(struct frames *frames, const char *interned);
/* Adds "[truncated]" after a stack that was cut. stack may be NULL. */
void frames_add_stack(struct frames *frames, const struct stack *stack);

enum profile_value {
    PROFILE_COUNT,
    PROFILE_WEIGHT,
    PROFILE_VALUES,
};

struct profile_row {
    const char *root, *comm;
    pid_t pid;
    const char *const *frames;
    size_t depth;
    double values[PROFILE_VALUES];
};

struct profile {
    struct table rows;
};

/* Adds the values to the row that agrees in all else. Names are compared by address. */
int profile_add(struct profile *profile, const struct profile_row *row);
void profile_clear(struct profile *profile);

uint64_t profile_row_value(const struct profile_row *row, enum profile_value value);
/* "ROOT;outermost;...;innermost VALUE", with no newline. */
void profile_row_fold(const struct profile_row *row, enum profile_value value, struct buffer *out);

struct profile_filter;

struct profile_rules {
    double min_share; /* percent; below 0 for no limit */
    char *const *includes, *const *excludes;
    size_t include_count, exclude_count;
};

/* -EINVAL for a bad pattern. */
int profile_filter_new(const struct profile_rules *rules, struct profile_filter **result);
void profile_filter_free(struct profile_filter *filter);

/* Rows in ascending order. They are valid until the profile is cleared; the caller frees rows. */
struct profile_view {
    const struct profile_row **rows;
    size_t count;
};

/* filter may be NULL. */
int profile_select(const struct profile *profile, struct profile_filter *filter,
                   enum profile_value value, struct profile_view *view);
/* Keeps the rows that pass, in their order. */
int profile_filter_apply(struct profile_filter *filter, enum profile_value value,
                         struct profile_view *view);

/* What a picture or a file of a profile says about it. */
struct profile_legend {
    const char *title;
    const char *types[PROFILE_VALUES]; /* "alloc_objects" */
    const char *units[PROFILE_VALUES]; /* "count", "bytes" or "nanoseconds" */
    enum profile_value shown;
    uint64_t start_wall_ns, elapsed_ns;
    const char *plumbing; /* a pattern for the frames that pprof is to fold into their callers */
    const char *notes;    /* lines about losses and estimates */
};
