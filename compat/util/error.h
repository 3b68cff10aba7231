/*
 * Errors and messages for the user.
 *
 * A function that fails returns a negative errno. The one that knows the cause also records a line
 * with error_set(), as "cause; remedy"; its callers only pass the number up, and main prints it.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* The arguments may include error_text(), to add context to an earlier error. */
void error_record(const char *format, ...) PRINTF_LIKE(1);
const char *error_text(void);

/* Records the message and yields -code. code is read first, so it may be errno. */
#define error_set(code, ...)                                                                       \
    ({                                                                                             \
        int error_code = (code);                                                                   \
        error_record(__VA_ARGS__);                                                                 \
        error_code > 0 ? -error_code : -EIO;                                                       \
    })
#define error_no_memory() error_set(ENOMEM, "out of memory")

/* Each writes one line to stderr, with control characters replaced. */
void log_note(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);
void log_verbose(const char *format, ...) PRINTF_LIKE(1);

void log_set_verbose(bool verbose);
bool log_is_verbose(void);
/* Has each line, with its newline, go to this function instead of stderr. NULL undoes that. */
void log_set_writer(void (*writer)(const char *line));
/* While divert is set, it gets the notes and warnings in place of stderr. */
void log_set_diversion(void (*divert)(void *context, const char *message), void *context);
