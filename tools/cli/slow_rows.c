#include "tools/cli/slow_rows.h"

#include <inttypes.h>

#include "compat/util/array.h"
#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "core/report/json.h"

enum {
    COMM_WIDTH = 14,
    MAX_NUMBERED_STACKS = 10000,
};

static const char *unit_name(const struct slow_options *options)
{
    return options->min_us.given ? "us" : "ms";
}

static double in_unit(const struct slow_options *options, uint64_t ns)
{
    return (double)ns / (double)(options->min_us.given ? NS_PER_US : NS_PER_MS);
}

static uint64_t off_cpu_ns(const struct slow_call *call)
{
    return call->duration_ns > call->on_cpu_ns ? call->duration_ns - call->on_cpu_ns : 0;
}

int slow_argument_types(const struct slow_options *options, struct argument_types *types)
{
    static const char *const NAMES[] = {[ARGUMENT_HEX] = "hex",
                                        [ARGUMENT_INT] = "int",
                                        [ARGUMENT_UINT] = "uint",
                                        [ARGUMENT_STRING] = "str",
                                        [ARGUMENT_SKIPPED] = "-"};
    const char *rest = options->argument_list;

    *types = (struct argument_types){.count = (size_t)options->arguments.value};
    if (rest && options->arguments.given)
        return usage_error("-a and --args both choose the arguments; leave out one of them");
    while (rest) {
        const char *name = rest + strspn(rest, " ");
        size_t length = strcspn(name, ", "), type = 0;

        while (type < ARRAY_SIZE(NAMES) &&
               (strlen(NAMES[type]) != length || strncasecmp(NAMES[type], name, length)))
            type++;
        rest = name + length + strspn(name + length, " ");
        if (type == ARRAY_SIZE(NAMES) || (*rest && *rest != ','))
            return usage_error(
                "--args takes hex, int, uint, str or -, with commas between, not '%s'",
                options->argument_list);
        if (types->count == SLOW_MAX_ARGUMENTS)
            return usage_error("--args takes at most %d types", SLOW_MAX_ARGUMENTS);
        types->types[types->count++] = type;
        rest = *rest ? rest + 1 : NULL;
    }
    return 0;
}

static bool shows_arguments(const struct slow_options *options)
{
    return options->arguments.value > 0 || options->argument_list;
}

/* In double quotes, with C's escapes for all that is not printable UTF-8. */
static void add_quoted(const struct argument *argument, struct buffer *out)
{
    static const char SPECIAL[] = "\"\\\n\r\t", LETTERS[] = "\"\\nrt";
    char *clean = malloc(argument->length + 1);

    out->failed |= !clean;
    if (!clean)
        return;
    text_clean(memcpy(clean, argument->text, argument->length), argument->length);
    buffer_add_text(out, "\"");
    for (size_t i = 0; i < argument->length; i++) {
        const char *special = argument->text[i] ? strchr(SPECIAL, argument->text[i]) : NULL;

        if (special)
            buffer_printf(out, "\\%c", LETTERS[special - SPECIAL]);
        else if (clean[i] != argument->text[i])
            buffer_printf(out, "\\x%02x", (uint8_t)argument->text[i]);
        else
            buffer_add(out, &clean[i], 1);
    }
    buffer_add_text(out, argument->is_cut ? "\"..." : "\"");
    free(clean);
}

static void add_arguments(const struct slow_call *call, struct buffer *out)
{
    for (const struct argument *each = call->arguments;
         each < array_end(call->arguments, call->argument_count); each++) {
        buffer_add_text(out, each > call->arguments ? " " : "");
        if (each->text)
            add_quoted(each, out);
        else if (each->type == ARGUMENT_STRING)
            buffer_add_text(out, each->value ? "[unreadable]" : "NULL");
        else
            buffer_printf(out,
                          each->type == ARGUMENT_INT    ? "%" PRId64
                          : each->type == ARGUMENT_UINT ? "%" PRIu64
                                                        : "0x%" PRIx64,
                          each->value);
    }
}

static void add_json_arguments(const struct slow_call *call, struct buffer *out)
{
    json_open_array(out, "arguments");
    for (const struct argument *each = call->arguments;
         each < array_end(call->arguments, call->argument_count); each++) {
        if (each->type == ARGUMENT_STRING)
            json_bytes(out, NULL, each->text, each->length);
        else if (each->type == ARGUMENT_INT)
            json_int(out, NULL, (int64_t)each->value);
        else
            (each->type == ARGUMENT_UINT ? json_uint : json_hex)(out, NULL, each->value);
    }
    json_close_array(out);
}

void slow_add_heading(const struct slow_options *options, struct buffer *out)
{
    const char *unit = unit_name(options);

    if (options->time || options->timestamp)
        buffer_printf(out, "%-10s ", "TIME");
    buffer_printf(out, "%-*s %-6s ", COMM_WIDTH, "COMM", "PID");
    if (options->cpu)
        buffer_printf(out, "TID    LAT(%s) CPU(%s) OFF(%s)", unit, unit, unit);
    else
        buffer_printf(out, "LAT(%s)", unit);
    buffer_printf(out, " %16s FUNC%s\n", "RVAL", shows_arguments(options) ? " ARGS" : "");
}

static void add_stacks(const struct slow_options *options, const struct slow_call *call,
                       struct table *shown, struct buffer *out)
{
    struct frames frames;

    frames.depth = 0;
    frames_add_stack(&frames, call->kernel_stack, options->stacks.style);
    frames_add_stack(&frames, call->user_stack, options->stacks.style);

    size_t count = shown ? table_count(shown) : 0;
    size_t *number = shown && frames.depth && count < MAX_NUMBERED_STACKS
                         ? table_put(shown, frames.labels,
                                     frames.depth * sizeof(const struct label *), sizeof(*number))
                         : NULL;
    if (number && *number) {
        buffer_printf(out, "    stack %zu, as above\n", *number);
        return;
    }
    if (number)
        buffer_printf(out, "    stack %zu:\n", *number = count + 1);
    labels_add_text(frames.labels, frames.depth, out);
}

/* As much of the name as fits its column without splitting a character. */
static int comm_length(const char *comm)
{
    int length = (int)strnlen(comm, COMM_WIDTH);

    while (length && (comm[length] & 0xc0) == 0x80)
        length--;
    return length;
}

void slow_add_text(const struct slow_options *options, const struct slow_call *call,
                   struct table *shown, struct buffer *out)
{
    const struct event_source *source = &call->source;

    buffer_printf(out, "%-*.*s %-6d ", COMM_WIDTH, comm_length(source->comm), source->comm,
                  source->pid);
    if (options->cpu)
        buffer_printf(out, "%-6d ", source->tid);
    buffer_printf(out, "%7.2f ", in_unit(options, call->duration_ns));
    if (options->cpu && call->cpu_unknown)
        buffer_printf(out, "%7s %7s ", "?", "?");
    else if (options->cpu)
        buffer_printf(out, "%7.2f %7.2f ", in_unit(options, call->on_cpu_ns),
                      in_unit(options, off_cpu_ns(call)));
    if (call->has_result)
        buffer_printf(out, "%16" PRIx64 " %s ", call->result, call->function);
    else
        buffer_printf(out, "%16s %s ", "?", call->function);
    add_arguments(call, out);
    buffer_add_text(out, "\n");
    add_stacks(options, call, shown, out);
}

void slow_add_running(const struct slow_options *options, const struct slow_call *call,
                      struct buffer *out)
{
    buffer_printf(out, "still running: %s in ", call->function);
    if (call->coroutine)
        buffer_printf(out, "goroutine %" PRIu64, call->coroutine);
    else
        buffer_printf(out, "thread %d", call->source.tid);
    buffer_printf(out, " of %s (pid %d) for %.2f %s", call->source.comm, call->source.pid,
                  in_unit(options, call->duration_ns), unit_name(options));
    buffer_add_text(out, call->argument_count ? ", arguments " : "");
    add_arguments(call, out);
    buffer_add_text(out, "\n");
    add_stacks(options, call, NULL, out);
}

static void add_json_stack(const char *key, const struct stack *stack, struct frame_style style,
                           struct buffer *out)
{
    struct frames frames;

    frames.depth = 0;
    frames_add_stack(&frames, stack, style);
    labels_add_json(frames.labels, frames.depth, key, out);
}

void slow_add_json_fields(const struct tracing *tracing, const struct slow_call *call,
                          struct buffer *out)
{
    const struct slow_options *options = tracing->invocation->options;

    tracing_add_times(tracing, call->start_ns, call->duration_ns, out);
    json_uint(out, "pid", call->source.pid);
    json_uint(out, "tid", call->source.tid);
    json_text(out, "comm", call->source.comm);
    if (call->coroutine)
        json_uint(out, "goroutine", call->coroutine);
    json_text(out, "function", call->function);
    if (call->has_result)
        json_hex(out, "result", call->result);
    else
        json_text(out, "result", NULL);
    if (shows_arguments(options))
        add_json_arguments(call, out);
    if (options->cpu && call->cpu_unknown) {
        json_text(out, "cpu_unknown", call->cpu_unknown);
    } else if (options->cpu) {
        json_uint(out, "on_cpu_ns", call->on_cpu_ns);
        json_uint(out, "off_cpu_ns", off_cpu_ns(call));
    }
    if (options->user_stacks)
        add_json_stack("user_stack", call->user_stack, tracing->style, out);
    if (options->kernel_stacks)
        add_json_stack("kernel_stack", call->kernel_stack, tracing->style, out);
}
