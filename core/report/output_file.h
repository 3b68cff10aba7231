/* Files that are replaced in one step, so that no reader ever sees a part of one. */
#pragma once

#include <stddef.h>

/* Both return a negative errno and record no text. */
int output_file_check(const char *path);
int output_file_replace(const char *path, const void *bytes, size_t size);
