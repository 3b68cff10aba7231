#include "compat/util/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "compat/util/text.h"

enum {
    MESSAGE_SIZE = 8192
};

static char last_error[MESSAGE_SIZE];
static bool verbose_enabled;
static void (*line_writer)(const char *line);
static struct {
    void (*divert)(void *context, const char *message);
    void *context;
} diversion;

void error_record(const char *format, ...)
{
    char message[MESSAGE_SIZE];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    text_clean(message, strlen(message));
    memcpy(last_error, message, strlen(message) + 1);
}

const char *error_text(void)
{
    return last_error;
}

static void log_line(const char *prefix, bool divertible, const char *format, va_list args)
{
    char message[MESSAGE_SIZE];
    int saved_errno = errno;

    vsnprintf(message, sizeof(message), format, args);
    text_clean(message, strlen(message));
    if (divertible && diversion.divert) {
        diversion.divert(diversion.context, message);
    } else {
        char line[MESSAGE_SIZE + 16];

        snprintf(line, sizeof(line), "%s%s\n", prefix, message);
        if (line_writer)
            line_writer(line);
        else
            fputs(line, stderr);
    }
    errno = saved_errno;
}

void log_note(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    log_line("", true, format, args);
    va_end(args);
}

void log_warning(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    log_line("warning: ", true, format, args);
    va_end(args);
}

void log_verbose(const char *format, ...)
{
    va_list args;

    if (!verbose_enabled)
        return;
    va_start(args, format);
    log_line("debug: ", false, format, args);
    va_end(args);
}

void log_set_verbose(bool verbose)
{
    verbose_enabled = verbose;
}

bool log_is_verbose(void)
{
    return verbose_enabled;
}

void log_set_writer(void (*writer)(const char *line))
{
    line_writer = writer;
}

void log_set_diversion(void (*divert)(void *context, const char *message), void *context)
{
    diversion.divert = divert;
    diversion.context = context;
}
