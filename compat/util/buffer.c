#include "compat/util/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(struct buffer *buffer, size_t size)
{
    if (buffer->failed)
        return false;
    if (buffer->capacity - buffer->size > size)
        return true;

    size_t capacity = 2 * buffer->capacity + size + 256;
    char *bytes = realloc(buffer->bytes, capacity);
    if (!bytes) {
        buffer->failed = true;
        return false;
    }
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return true;
}

void buffer_add(struct buffer *buffer, const void *bytes, size_t size)
{
    if (!size || !reserve(buffer, size))
        return;
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
    buffer->bytes[buffer->size] = '\0';
}

void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    /* The second round, if there is one, knows how much room it takes. */
    for (size_t needed = 0; reserve(buffer, needed);) {
        size_t room = buffer->capacity - buffer->size;
        va_list args;

        va_start(args, format);
        int length = vsnprintf(buffer->bytes + buffer->size, room, format, args);
        va_end(args);
        if (length >= 0 && (size_t)length < room) {
            buffer->size += length;
            return;
        }
        buffer->bytes[buffer->size] = '\0';
        buffer->failed = length < 0;
        needed = length;
    }
}

const char *buffer_text(const struct buffer *buffer)
{
    return buffer->size ? buffer->bytes : "";
}

void buffer_reset(struct buffer *buffer)
{
    buffer->size = 0;
    buffer->failed = false;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}
