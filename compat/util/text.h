/* Text that came from a target, made safe to print. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "compat/util/error.h"

/* The length of the printable UTF-8 character at bytes, or 0. */
size_t text_printable_length(const char *bytes, size_t available);
/* Turns each byte of a control character or of invalid UTF-8 into '?'. */
void text_clean(char *text, size_t length);

/*
 * A clean copy that lives as long as the program. Equal texts give the same pointer, so names can
 * be compared and hashed by address. Never NULL: without memory it is "[no memory]".
 */
const char *text_intern(const char *text, size_t length);
/*
 * The same for a name in a runtime's memory. A program can make those without end, so past a limit
 * each new one is "[too many names]", and is counted.
 */
const char *text_intern_name(const char *text, size_t length);
uint64_t text_refused_names(void);
/* The same for a name in code points of 1, 2 or 4 bytes, or UTF-16. The first 1,024 are kept. */
const char *text_intern_wide(const void *characters, size_t count, size_t width);
const char *text_format(const char *format, ...) PRINTF_LIKE(1);
