#include "core/report/paths.h"

#include <stdlib.h>

size_t path_last_level(const struct profile_row *row)
{
    return row->depth + (row->thread != NULL);
}

const char *path_name(const struct profile_row *row, size_t level)
{
    size_t index = path_last_level(row) - level;

    return !level ? row->root : index < row->depth ? row->frames[index]->text : row->thread;
}

size_t path_shared_levels(const struct profile_row *a, const struct profile_row *b)
{
    size_t level = 0;

    while (level <= path_last_level(a) && level <= path_last_level(b) &&
           path_name(a, level) == path_name(b, level))
        level++;
    return level;
}

static int compare_paths(const void *left, const void *right)
{
    const struct profile_row *a = *(const struct profile_row *const *)left;
    const struct profile_row *b = *(const struct profile_row *const *)right;
    size_t level = path_shared_levels(a, b);

    if (level > path_last_level(a) || level > path_last_level(b))
        return (a->depth > b->depth) - (a->depth < b->depth);
    return strcmp(path_name(a, level), path_name(b, level));
}

const struct profile_row **paths_sort(const struct profile_view *view)
{
    const size_t size = sizeof(const struct profile_row *);
    const struct profile_row **rows = calloc(view->count + 1, size);

    if (rows)
        qsort(memcpy(rows, view->rows, view->count * size), view->count, size, compare_paths);
    return rows;
}
