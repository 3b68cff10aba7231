/*
 * Writes JSON into a buffer, commas included. key is NULL inside an array. Whatever the text holds,
 * the result is valid UTF-8 with no control character.
 */
#pragma once

#include <stdint.h>

#include "compat/util/buffer.h"

/* One line: {"type":"TYPE", ... } and a newline. */
void json_begin(struct buffer *out, const char *type);
void json_end(struct buffer *out);

void json_open_object(struct buffer *out, const char *key);
void json_close_object(struct buffer *out);
void json_open_array(struct buffer *out, const char *key);
void json_close_array(struct buffer *out);

/* NULL is written as null. */
void json_text(struct buffer *out, const char *key, const char *text);
/* The same for a text that may hold control characters, such as newlines. They are escaped. */
void json_bytes(struct buffer *out, const char *key, const char *bytes, size_t length);
void json_texts(struct buffer *out, const char *key, const char *const *texts, size_t count);
void json_uint(struct buffer *out, const char *key, uint64_t value);
void json_int(struct buffer *out, const char *key, int64_t value);
/* A string such as "0x2a", since most readers round integers above 2^53. */
void json_hex(struct buffer *out, const char *key, uint64_t value);
/* With three decimals; null if it is not finite. */
void json_number(struct buffer *out, const char *key, double value);
void json_bool(struct buffer *out, const char *key, bool value);
