/* Text that came from a target, made safe to print. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "compat/util/error.h"

/* Turns each byte of a control character or of invalid UTF-8 into '?'. */
void text_clean(char *text, size_t length);

/* Writes one character as UTF-8, and returns its length of up to 4 bytes. */
size_t text_encode(uint32_t character, char *out);

/*
 * A clean copy that lives as long as the program. Equal texts give the same pointer, so names can
 * be compared and hashed by address. Never NULL: without memory it is "[no memory]".
 */
const char *text_intern(const char *text, size_t length);
const char *text_format(const char *format, ...) PRINTF_LIKE(1);
