#include "core/report/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "compat/util/text.h"

static void add_string(struct buffer *out, const char *text)
{
    buffer_add(out, "\"", 1);
    size_t start = out->size;
    while (*text) {
        size_t plain = strcspn(text, "\"\\");

        buffer_add(out, text, plain);
        text += plain;
        if (*text) {
            buffer_add(out, "\\", 1);
            buffer_add(out, text++, 1);
        }
    }
    if (!out->failed)
        text_clean(out->bytes + start, out->size - start);
    buffer_add(out, "\"", 1);
}

static void start_value(struct buffer *out, const char *key)
{
    if (out->size && !strchr("{[\n", out->bytes[out->size - 1]))
        buffer_add(out, ",", 1);
    if (key) {
        add_string(out, key);
        buffer_add(out, ":", 1);
    }
}

void json_begin(struct buffer *out, const char *type)
{
    buffer_add(out, "{", 1);
    json_text(out, "type", type);
}

void json_end(struct buffer *out)
{
    buffer_add(out, "}\n", 2);
}

void json_open_object(struct buffer *out, const char *key)
{
    start_value(out, key);
    buffer_add(out, "{", 1);
}

void json_close_object(struct buffer *out)
{
    buffer_add(out, "}", 1);
}

void json_open_array(struct buffer *out, const char *key)
{
    start_value(out, key);
    buffer_add(out, "[", 1);
}

void json_close_array(struct buffer *out)
{
    buffer_add(out, "]", 1);
}

void json_text(struct buffer *out, const char *key, const char *text)
{
    start_value(out, key);
    if (text)
        add_string(out, text);
    else
        buffer_add_text(out, "null");
}

void json_bytes(struct buffer *out, const char *key, const char *bytes, size_t length)
{
    start_value(out, key);
    buffer_add_text(out, bytes ? "\"" : "null");
    for (size_t at = 0, step; bytes && at < length; at += step ?: 1) {
        step = text_printable_length(bytes + at, length - at);
        if (bytes[at] == '"' || bytes[at] == '\\')
            buffer_add_text(out, "\\");
        if (step)
            buffer_add(out, bytes + at, step);
        else if ((unsigned char)bytes[at] < 0x80)
            buffer_printf(out, "\\u%04x", bytes[at]);
        else
            buffer_add_text(out, "?");
    }
    buffer_add_text(out, bytes ? "\"" : "");
}

void json_texts(struct buffer *out, const char *key, const char *const *texts, size_t count)
{
    json_open_array(out, key);
    for (size_t i = 0; i < count; i++)
        json_text(out, NULL, texts[i]);
    json_close_array(out);
}

void json_uint(struct buffer *out, const char *key, uint64_t value)
{
    start_value(out, key);
    buffer_printf(out, "%" PRIu64, value);
}

void json_int(struct buffer *out, const char *key, int64_t value)
{
    start_value(out, key);
    buffer_printf(out, "%" PRId64, value);
}

void json_hex(struct buffer *out, const char *key, uint64_t value)
{
    start_value(out, key);
    buffer_printf(out, "\"0x%" PRIx64 "\"", value);
}

void json_number(struct buffer *out, const char *key, double value)
{
    start_value(out, key);
    if (isfinite(value))
        buffer_printf(out, "%.3f", value);
    else
        buffer_add_text(out, "null");
}

void json_bool(struct buffer *out, const char *key, bool value)
{
    start_value(out, key);
    buffer_add_text(out, value ? "true" : "false");
}
