/*
 * A row as a path through a flame graph. Level 0 is its root. Then come its thread, if it has one,
 * and its frames from the outermost.
 */
#pragma once

#include "core/report/profile.h"

size_t path_last_level(const struct profile_row *row);
const char *path_name(const struct profile_row *row, size_t level);
size_t path_shared_levels(const struct profile_row *a, const struct profile_row *b);
/* The rows by path, so that those under one box are together. The caller frees it. NULL without
 * memory. */
const struct profile_row **paths_sort(const struct profile_view *view);
