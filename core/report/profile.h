/* Stacks, each with two summed values: objects and bytes, or a count and a time. */
#pragma once

#include <sys/types.h>

#include "compat/util/table.h"
#include "core/report/frames.h"
#include "core/report/page.h"

enum profile_value {
    PROFILE_COUNT,
    PROFILE_WEIGHT,
    PROFILE_VALUES,
};

struct profile_row {
    const char *root, *comm;
    pid_t pid;
    const char *thread;                /* its name, or NULL if threads are not told apart */
    const struct label *const *frames; /* innermost first */
    size_t depth;
    double values[PROFILE_VALUES];
    double variances[PROFILE_VALUES]; /* of values that are estimates */
};

/* A zeroed profile is empty. */
struct profile {
    struct table rows;
};

/*
 * Adds the values and variances to the row that agrees in all else; names are compared by address.
 * Returns that row, which is valid until the profile is cleared, or NULL without memory.
 */
struct profile_row *profile_add(struct profile *profile, const struct profile_row *row);
void profile_clear(struct profile *profile);

uint64_t profile_row_value(const struct profile_row *row, enum profile_value value);
/* Half the width of the value's 95% interval, rounded up. It is 0 for an exact value. */
uint64_t profile_row_error(const struct profile_row *row, enum profile_value value);
/* "ROOT;[THREAD;]outermost;...;innermost VALUE", with no newline. */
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
    struct page_header header;
    const char *types[PROFILE_VALUES]; /* "alloc_objects" */
    const char *units[PROFILE_VALUES]; /* "count", "bytes" or "nanoseconds" */
    enum profile_value shown;
    const char *plumbing; /* a pattern for the frames that a viewer is to fold into their callers */
};
