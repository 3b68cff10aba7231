/* A profile as a table of functions, for reading in a terminal. */
#pragma once

#include "core/report/profile.h"

/*
 * Adds the functions with the most samples of their own, the largest last, and then the heaviest
 * stack of the largest. Shares are of total samples. With callers, functions that have no samples
 * of their own fill the table up to its limit.
 */
int function_table_write(const struct profile_view *view, double total, size_t limit, bool callers,
                         struct buffer *out);
