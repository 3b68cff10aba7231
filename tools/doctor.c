/* oldtrace doctor: what this host allows, and what can be done for one process. */
#include "tools/doctor/doctor.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "compat/kernel/features.h"
#include "compat/kernel/refusal.h"
#include "compat/util/text.h"
#include "core/report/json.h"
#include "probes/attach/probe_set.h"
#include "tools/cli/commands.h"

enum {
    VERDICT_WIDTH = 8,
    NAME_WIDTH = 14,
    INDENT = VERDICT_WIDTH + NAME_WIDTH,
    MIN_TEXT_WIDTH = 30,
};

static const char *const VERDICTS[] = {
    [VERDICT_OK] = "ok", [VERDICT_LIMITED] = "limited", [VERDICT_NO] = "no"};

struct doctor_options {
    const char *format;
};

struct doctor {
    bool json;
    size_t text_width;
    const char *warning; /* the first since the last finding */
    struct buffer out;
};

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

const char *doctor_warning(const struct doctor *doctor)
{
    return doctor->warning;
}

static void keep_warning(void *context, const char *message)
{
    struct doctor *doctor = context;

    if (!doctor->warning)
        doctor->warning = text_intern(message, strlen(message));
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

static int open_operand(const struct operands *operands, struct process **process)
{
    pid_t pid;

    if (operands->command || operands->words.count > 1)
        return usage_error("doctor takes at most one PID; see `oldtrace doctor --help`");
    if (!operands->words.count)
        return 0;
    int err = target_resolve(operands->words.items[0], &pid);
    return err ? err : process_open(pid, process);
}

static int doctor_main(const struct invocation *invocation)
{
    const struct doctor_options *options = invocation->options;
    struct doctor doctor = {.json = options->format && strcmp(options->format, "json") == 0,
                            .text_width = text_width()};
    struct process *process = NULL;
    const char *shown = NULL;
    int err = open_operand(&invocation->operands, &process);

    if (err)
        return err;
    log_set_diversion(keep_warning, &doctor);
    doctor_examine_host(&doctor);
    if (process && host_check() == 0)
        doctor_examine_process(&doctor, process);
    err = doctor_self_test(&shown);
    probes_shutdown();
    doctor_conclude(&doctor, "self-test", err, shown);
    log_set_diversion(NULL, NULL);
    if (doctor.json)
        summarize(&doctor, !err);
    buffer_free(&doctor.out);
    process_close(process);
    return err ? EXIT_FAILED : EXIT_TRACED;
}

const struct command command_doctor = {
    .name = "doctor",
    .summary = "tell what this host allows",
    .usage = "[PID]",
    .description = "Tells what this host allows and, with a PID, what each subcommand can do for "
                   "that process, with the remedy for whatever cannot be done. It places no probe "
                   "in that process. It ends by probing a child of its own, and exits with 0 if "
                   "that works.",
    .examples =
        (const struct example[]){
            {"", "check this host"},
            {"185", "and what can be traced in process 185"},
            {"--format json", "the same findings for a script"},
            {0},
        },
    .options =
        (const struct option_spec[]){
            {.name = "format",
             .kind = OPTION_TEXT,
             .offset = offsetof(struct doctor_options, format),
             .value = "FORMAT",
             .help = "text (the default) or json",
             .choices = "text|json"},
            {0},
        },
    .options_size = sizeof(struct doctor_options),
    .main = doctor_main,
};
