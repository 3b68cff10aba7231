#include "tools/cli/slow_rows.h"

#include <inttypes.h>

#include "compat/util/clock.h"
#include "core/report/json.h"

enum {
    COMM_WIDTH = 14,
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
    buffer_printf(out, " %16s FUNC%s\n", "RVAL", options->arguments.value ? " ARGS" : "");
}

static void add_stacks(const struct slow_options *options, const struct slow_call *call,
                       struct buffer *out)
{
    struct frames frames;

    frames.depth = 0;
    frames_add_stack(&frames, call->kernel_stack, options->stacks.style);
    frames_add_stack(&frames, call->user_stack, options->stacks.style);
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
                   struct buffer *out)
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
    for (int i = 0; i < (int)options->arguments.value; i++)
        buffer_printf(out, "%s0x%" PRIx64, i ? " " : "", call->arguments[i]);
    buffer_add_text(out, "\n");
    add_stacks(options, call, out);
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
    for (int i = 0; i < (int)options->arguments.value; i++)
        buffer_printf(out, "%s 0x%" PRIx64, i ? "" : ", arguments", call->arguments[i]);
    buffer_add_text(out, "\n");
    add_stacks(options, call, out);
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
    if (options->arguments.value) {
        json_open_array(out, "arguments");
        for (int i = 0; i < (int)options->arguments.value; i++)
            json_hex(out, NULL, call->arguments[i]);
        json_close_array(out);
    }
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
