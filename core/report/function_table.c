#include "core/report/function_table.h"

#include <stdlib.h>

struct function_total {
    const char *text;
    double self, total;
    const struct profile_row *last;     /* that added to total: recursion counts once */
    const struct profile_row *heaviest; /* of the stacks that end here */
};

static int add_row(struct table *functions, const struct profile_row *row)
{
    double samples = row->values[PROFILE_COUNT];

    for (size_t i = 0; i < row->depth; i++) {
        const char *text = row->frames[i]->text;
        struct function_total *function =
            table_put(functions, &text, sizeof(text), sizeof(*function));

        if (!function)
            return error_no_memory();
        function->text = text;
        function->total += function->last == row ? 0 : samples;
        function->last = row;
        if (i == 0) {
            function->self += samples;
            function->heaviest = row; /* the rows ascend */
        }
    }
    return 0;
}

static int compare_functions(const void *left, const void *right)
{
    const struct function_total *a = left, *b = right;

    if (a->self != b->self)
        return a->self < b->self ? -1 : 1;
    return a->total != b->total ? (a->total < b->total ? -1 : 1) : strcmp(a->text, b->text);
}

static void add_heaviest(const struct function_total *function, double total, struct buffer *out)
{
    const struct profile_row *row = function->heaviest;

    buffer_printf(out, "\nThe heaviest stack of %s, with %.1f%% of the samples:\n", function->text,
                  100 * row->values[PROFILE_COUNT] / total);
    labels_add_text(row->frames, row->depth, out);
    buffer_printf(out, "-- %s%s%s\n\n", row->comm, row->thread ? ", thread " : "",
                  row->thread ?: "");
}

int function_table_write(const struct profile_view *view, double total, size_t limit, bool callers,
                         struct buffer *out)
{
    struct table functions = {0};
    size_t count = 0;
    int err = 0;

    for (size_t i = 0; !err && i < view->count; i++)
        err = add_row(&functions, view->rows[i]);
    struct function_total *sorted = calloc(table_count(&functions) + 1, sizeof(*sorted));
    for (const struct function_total *each = table_first(&functions); sorted && each;
         each = table_next(each)) {
        if (each->self || (callers && strcmp(each->text, FRAMES_DIVIDER) != 0))
            sorted[count++] = *each;
    }
    table_clear(&functions);
    if (!sorted)
        return error_no_memory();

    qsort(sorted, count, sizeof(*sorted), compare_functions);
    if (!err && count) {
        buffer_add_text(out, " SELF%  TOTAL%  FUNCTION\n");
        for (size_t i = count > limit ? count - limit : 0; i < count; i++)
            buffer_printf(out, "%6.1f  %6.1f  %s\n", 100 * sorted[i].self / total,
                          100 * sorted[i].total / total, sorted[i].text);
        add_heaviest(&sorted[count - 1], total, out);
    }
    free(sorted);
    return err;
}
