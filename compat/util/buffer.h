/* Bytes that grow at the end. A zeroed buffer is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "compat/util/error.h"

struct buffer {
    char *bytes; /* followed by a NUL, once anything was added */
    size_t size, capacity;
    bool failed; /* memory ran out: check this once, after the last addition */
};

void buffer_add(struct buffer *buffer, const void *bytes, size_t size);
void buffer_add_text(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
/* The contents as a string; never NULL. */
const char *buffer_text(const struct buffer *buffer);
/* Empties the buffer and keeps its memory. */
void buffer_reset(struct buffer *buffer);
void buffer_free(struct buffer *buffer);
