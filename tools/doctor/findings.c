/* Prints the doctor's findings. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "compat/kernel/features.h"
#include "compat/util/text.h"
#include "core/report/json.h"
#include "tools/doctor/doctor.h"

enum {
    VERDICT_WIDTH = 8,
    NAME_WIDTH = 14,
    INDENT = VERDICT_WIDTH + NAME_WIDTH,
    MIN_TEXT_WIDTH = 30,
};

static const char *const VERDICTS[] = {
    [VERDICT_OK] = "ok", [VERDICT_LIMITED] = "limited", [VERDICT_NO] = "no"};

/* In a pipe a finding stays on one line, for grep. */
static size_t text_width(void)
{
    struct winsize size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) || size.ws_col < INDENT + MIN_TEXT_WIDTH)
        return SIZE_MAX;
    return size.ws_col - INDENT;
}

static void add_wrapped(struct buffer *out, const char *text, size_t width)
{
    for (const char *space; strlen(text) > width && (space = memrchr(text, ' ', width + 1));) {
        buffer_printf(out, "%.*s\n%*s", (int)(space - text), text, INDENT, "");
        text = space + 1;
    }
    buffer_printf(out, "%s\n", text);
}

/* At once, so that a step which hangs or is killed shows by what is missing. */
static void flush(struct doctor *doctor)
{
    fputs(buffer_text(&doctor->out), stdout);
    fflush(stdout);
    buffer_reset(&doctor->out);
}

void doctor_find(struct doctor *doctor, const char *name, enum verdict verdict, const char *format,
                 ...)
{
    struct buffer *out = &doctor->out;
    va_list args;
    char *text;

    va_start(args, format);
    if (vasprintf(&text, format, args) < 0)
        text = NULL;
    va_end(args);
    const char *detail = text ? text_intern(text, strlen(text)) : "[no memory]";
    free(text);
    if (doctor->json) {
        json_begin(out, "check");
        json_text(out, "name", name);
        json_text(out, "status", VERDICTS[verdict]);
        json_text(out, "detail", detail);
        json_end(out);
    } else {
        buffer_printf(out, "%-*s%-*s", NAME_WIDTH, name, VERDICT_WIDTH, VERDICTS[verdict]);
        add_wrapped(out, detail, doctor->text_width);
    }
    doctor->warning = NULL;
    flush(doctor);
}

void doctor_conclude(struct doctor *doctor, const char *name, int err, const char *text)
{
    if (err < 0)
        doctor_find(doctor, name, VERDICT_NO, "%s", error_text());
    else if (doctor->warning)
        doctor_find(doctor, name, VERDICT_LIMITED, "%s; %s", text, doctor->warning);
    else
        doctor_find(doctor, name, VERDICT_OK, "%s", text);
}

static void keep_warning(void *context, const char *message)
{
    struct doctor *doctor = context;

    if (!doctor->warning)
        doctor->warning = text_intern(message, strlen(message));
}

void doctor_begin(struct doctor *doctor, bool json)
{
    *doctor = (struct doctor){.json = json, .text_width = text_width()};
    log_set_diversion(keep_warning, doctor);
}

static void summarize(struct doctor *doctor, bool passed)
{
    struct buffer *out = &doctor->out;

    json_begin(out, "summary");
    json_bool(out, "can_trace", passed);
    json_open_object(out, "features");
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++)
        json_bool(out, feature_name(feature), feature_available(feature));
    json_close_object(out);
    json_end(out);
    flush(doctor);
}

void doctor_end(struct doctor *doctor, bool passed)
{
    log_set_diversion(NULL, NULL);
    if (doctor->json)
        summarize(doctor, passed);
    buffer_free(&doctor->out);
}
