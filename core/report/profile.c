#include "core/report/profile.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "compat/util/text.h"

struct row_key {
    const char *root, *comm;
    intptr_t pid; /* as wide as its neighbours, so that there is no padding to hash */
    const char *frames[FRAMES_MAX];
};

const char *frame_name(const char *interned)
{
    if (!strchr(interned, ';'))
        return interned;

    char *copy = strdup(interned);
    if (!copy)
        return "[no memory]";
    for (char *at = copy; (at = strchr(at, ';'));)
        *at = ':';
    const char *name = text_intern(copy, strlen(copy));
    free(copy);
    return name;
}

void frames_add(struct frames *frames, const char *interned)
{
    if (frames->depth < FRAMES_MAX)
        frames->names[frames->depth++] = frame_name(interned);
}

void frames_add_stack(struct frames *frames, const struct stack *stack)
{
    static const char TRUNCATED[] = "[truncated]";

    for (size_t i = 0; stack && i < stack->depth; i++)
        frames_add(frames, stack->frames[i].name);
    if (stack && stack->truncated)
        frames_add(frames, TRUNCATED);
}

int profile_add(struct profile *profile, const struct profile_row *row)
{
    struct row_key key;

    key.root = row->root;
    key.comm = row->comm;
    key.pid = row->pid;
    memcpy(key.frames, row->frames, row->depth * sizeof(*key.frames));
    size_t size = offsetof(struct row_key, frames) + row->depth * sizeof(*key.frames);
    struct profile_row *sum = table_put(&profile->rows, &key, size, sizeof(*sum));
    if (!sum)
        return error_no_memory();

    if (!sum->frames) {
        const char *stored = table_key(sum, NULL);

        *sum = *row;
        sum->frames = (const void *)(stored + offsetof(struct row_key, frames));
        return 0;
    }
    for (int i = 0; i < PROFILE_VALUES; i++)
        sum->values[i] += row->values[i];
    return 0;
}

void profile_clear(struct profile *profile)
{
    table_clear(&profile->rows);
}

uint64_t profile_row_value(const struct profile_row *row, enum profile_value value)
{
    /* pprof's values are signed. */
    return (uint64_t)fmin(fmax(round(row->values[value]), 0), 9e18);
}

void profile_row_fold(const struct profile_row *row, enum profile_value value, struct buffer *out)
{
    buffer_add_text(out, row->root);
    for (size_t i = row->depth; i-- > 0;) {
        buffer_add(out, ";", 1);
        buffer_add_text(out, row->frames[i]);
    }
    buffer_printf(out, " %" PRIu64, profile_row_value(row, value));
}

/* glibc's merge sort leaves equal rows in the order in which they first came. */
static int compare_rows(const void *left, const void *right, void *value)
{
    enum profile_value index = *(enum profile_value *)value;
    double a = (*(const struct profile_row *const *)left)->values[index];
    double b = (*(const struct profile_row *const *)right)->values[index];

    return (a > b) - (a < b);
}

int profile_select(const struct profile *profile, struct profile_filter *filter,
                   enum profile_value value, struct profile_view *view)
{
    size_t size = sizeof(const struct profile_row *);

    *view = (struct profile_view){calloc(table_count(&profile->rows) + 1, size), 0};
    if (!view->rows)
        return error_no_memory();
    for (const struct profile_row *row = table_first(&profile->rows); row; row = table_next(row))
        view->rows[view->count++] = row;

    int err = filter ? profile_filter_apply(filter, value, view) : 0;
    if (err) {
        free(view->rows);
        *view = (struct profile_view){0};
        return err;
    }
    qsort_r(view->rows, view->count, size, compare_rows, &value);
    return 0;
}
