#include "core/report/profile.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* So many standard deviations on either side of the mean hold 95% of a normal distribution. */
#define DEVIATIONS_FOR_95 1.96

struct row_key {
    const char *root, *comm, *thread;
    intptr_t pid; /* as wide as its neighbours, so that there is no padding to hash */
    const struct label *frames[FRAMES_MAX];
};

struct profile_row *profile_add(struct profile *profile, const struct profile_row *row)
{
    size_t frames_size = row->depth * sizeof(const struct label *);
    struct row_key key;

    key.root = row->root;
    key.comm = row->comm;
    key.thread = row->thread;
    key.pid = row->pid;
    memcpy(key.frames, row->frames, frames_size);
    struct profile_row *sum = table_put(
        &profile->rows, &key, offsetof(struct row_key, frames) + frames_size, sizeof(*sum));
    if (!sum)
        return NULL;

    if (!sum->frames) {
        const char *stored = table_key(sum, NULL);

        *sum = *row;
        sum->frames = (const void *)(stored + offsetof(struct row_key, frames));
        return sum;
    }
    for (int i = 0; i < PROFILE_VALUES; i++) {
        sum->values[i] += row->values[i];
        sum->variances[i] += row->variances[i];
    }
    return sum;
}

void profile_clear(struct profile *profile)
{
    table_clear(&profile->rows);
}

/* pprof's values are signed. */
static uint64_t clamp(double value)
{
    return (uint64_t)fmin(fmax(value, 0), 9e18);
}

uint64_t profile_row_value(const struct profile_row *row, enum profile_value value)
{
    return clamp(round(row->values[value]));
}

uint64_t profile_row_error(const struct profile_row *row, enum profile_value value)
{
    return clamp(ceil(DEVIATIONS_FOR_95 * sqrt(row->variances[value])));
}

void profile_row_fold(const struct profile_row *row, enum profile_value value, struct buffer *out)
{
    buffer_add_text(out, row->root);
    if (row->thread)
        buffer_printf(out, ";%s", row->thread);
    for (size_t i = row->depth; i-- > 0;) {
        buffer_add(out, ";", 1);
        buffer_add_text(out, row->frames[i]->text);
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
    for (const struct profile_row *row = table_first(&profile->rows); row; row = table_next(row)) {
        if (row->values[PROFILE_COUNT] || row->values[PROFILE_WEIGHT])
            view->rows[view->count++] = row;
    }

    int err = filter ? profile_filter_apply(filter, value, view) : 0;
    if (err) {
        free(view->rows);
        *view = (struct profile_view){0};
        return err;
    }
    qsort_r(view->rows, view->count, size, compare_rows, &value);
    return 0;
}
