#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "core/report/json.h"
#include "tools/cli/latency.h"
#include "tools/cli/slow_rows.h"

struct slow {
    struct tracing tracing;
    const struct slow_options *options;
    struct argument_types arguments;
    uint64_t first_ns;         /* when the first call returned */
    struct table latencies;    /* from an interned function to its struct histogram */
    struct table cpu_unknown;  /* from an interned reason to a count of calls */
    struct table shown_stacks; /* on a terminal: the number of each */
    struct profile profile;
    struct buffer running_text, running_json; /* since the last report */
};

static const char *name_of(const void *value)
{
    return *(const char *const *)table_key(value, NULL);
}

static int keep_totals(struct slow *slow, const struct slow_call *call)
{
    if (slow->options->histograms) {
        struct histogram *histogram =
            table_put(&slow->latencies, &call->function, sizeof(char *), sizeof(*histogram));

        if (!histogram)
            return error_no_memory();
        histogram_add(histogram, call->duration_ns);
    }
    if (slow->options->cpu && call->cpu_unknown) {
        const char *reason = text_format("%s", call->cpu_unknown);
        uint64_t *count = table_put(&slow->cpu_unknown, &reason, sizeof(reason), sizeof(*count));

        if (!count)
            return error_no_memory();
        ++*count;
    }
    return 0;
}

/* Whether the innermost frame is the traced function, whose label may begin with "LIB:". */
static bool stack_holds_function(const struct slow_call *call)
{
    const struct stack *stack =
        call->kernel_stack && call->kernel_stack->depth ? call->kernel_stack : call->user_stack;

    if (!stack || !stack->depth)
        return false;
    const char *colon = strchr(call->function, ':');
    return call->is_method || !strcmp(stack->frames[0].name, colon ? colon + 1 : call->function);
}

static int add_to_profile(struct slow *slow, const struct slow_call *call)
{
    bool folded = slow->tracing.format == FORMAT_FOLDED;
    const char *comm = frame_name(call->source.comm);
    struct frames frames;

    frames.depth = 0;
    if (!folded && !stack_holds_function(call))
        frames_add(&frames, call->function);
    frames_add_both(&frames, call->kernel_stack, call->user_stack, slow->tracing.style);

    struct profile_row row = {comm, comm, .frames = frames.labels, .depth = frames.depth,
                              .values = {1, (double)call->duration_ns}};
    if (!folded)
        return profile_add(&slow->profile, &row) ? 0 : error_no_memory();
    if (slow->options->by && strcmp(slow->options->by, "time") == 0)
        row.values[PROFILE_COUNT] = row.values[PROFILE_WEIGHT] / NS_PER_US;
    profile_row_fold(&row, PROFILE_COUNT, &slow->tracing.row);
    buffer_add_text(&slow->tracing.row, "\n");
    return tracing_emit_event(&slow->tracing);
}

/* Rows come in the order of the returns, so these are the times that they show. */
static void add_time(struct slow *slow, uint64_t end_ns)
{
    if (!slow->first_ns)
        slow->first_ns = end_ns;
    if (slow->options->time) {
        tracing_add_clock(&slow->tracing, end_ns);
        buffer_add_text(&slow->tracing.row, "   ");
    } else if (slow->options->timestamp) {
        buffer_printf(&slow->tracing.row, "%-10.6f ",
                      (double)(int64_t)(end_ns - slow->first_ns) / NS_PER_SECOND);
    }
}

static int on_returned(void *state, const struct slow_call *call)
{
    struct slow *slow = state;
    struct buffer *row = &slow->tracing.row;
    int err = keep_totals(slow, call);

    if (err)
        return err;
    if (slow->tracing.format == FORMAT_TEXT) {
        add_time(slow, call->start_ns + call->duration_ns);
        slow_add_text(slow->options, call, slow->tracing.columns ? &slow->shown_stacks : NULL, row);
    } else if (slow->tracing.format == FORMAT_JSON) {
        json_begin(row, "slow");
        slow_add_json_fields(&slow->tracing, call, row);
        json_end(row);
    } else {
        return add_to_profile(slow, call);
    }
    return tracing_emit_event(&slow->tracing);
}

static int on_running(void *state, const struct slow_call *call)
{
    struct slow *slow = state;

    slow_add_running(slow->options, call, &slow->running_text);
    if (slow->tracing.format == FORMAT_JSON) {
        json_open_object(&slow->running_json, NULL);
        slow_add_json_fields(&slow->tracing, call, &slow->running_json);
        json_close_object(&slow->running_json);
    }
    return slow->running_text.failed || slow->running_json.failed ? error_no_memory() : 0;
}

static void add_charts(const struct slow *slow, struct buffer *out)
{
    for (const struct histogram *one = table_first(&slow->latencies); one; one = table_next(one))
        latency_add_chart(name_of(one), one, out);
}

static const char *describe(const struct slow_options *options)
{
    const struct number *given = options->min_us.given ? &options->min_us : &options->min_ms;

    return text_format("calls slower than %.12g %s", given->given ? given->value : 1,
                       options->min_us.given ? "us" : "ms");
}

static int report(void *state, const struct run_status *status, enum report_kind kind)
{
    struct slow *slow = state;
    struct profile_view view;

    (void)kind;
    if (slow->tracing.format == FORMAT_TEXT)
        add_charts(slow, &slow->tracing.row);
    if (!format_is_document(slow->tracing.format))
        return tracing_emit(&slow->tracing, 0);

    struct profile_legend legend = {
        .header.title =
            text_format("Function %s in %s", describe(slow->options), slow->tracing.subject),
        .types = {"calls", "time"},
        .units = {"count", "nanoseconds"},
        .shown = PROFILE_WEIGHT,
    };
    int err = profile_select(&slow->profile, NULL, PROFILE_WEIGHT, &view)
                  ?: tracing_emit_profile(&slow->tracing, status, &view, &legend);
    free(view.rows);
    return err;
}

static void remarks(void *state, const struct run_status *status, struct buffer *out)
{
    struct slow *slow = state;

    (void)status;
    if (slow->tracing.format != FORMAT_TEXT)
        add_charts(slow, out);
    buffer_add_text(out, buffer_text(&slow->running_text));
    buffer_reset(&slow->running_text);
    buffer_reset(&slow->running_json);
    for (const uint64_t *count = table_first(&slow->cpu_unknown); count; count = table_next(count))
        buffer_printf(out, "warning: the CPU time of %" PRIu64 " call%s is unknown: %s\n", *count,
                      *count == 1 ? "" : "s", name_of(count));
}

static void summarize(void *state, const struct run_status *status, struct buffer *out)
{
    const struct slow *slow = state;

    (void)status;
    json_open_array(out, "still_running");
    buffer_add_text(out, buffer_text(&slow->running_json));
    json_close_array(out);
    if (!slow->options->histograms)
        return;
    json_open_array(out, "latencies");
    for (const struct histogram *one = table_first(&slow->latencies); one; one = table_next(one)) {
        json_open_object(out, NULL);
        json_text(out, "function", name_of(one));
        json_uint(out, "calls", one->count);
        latency_add_json_percentiles(one, out);
        latency_add_json_histogram(one, out);
        json_close_object(out);
    }
    json_close_array(out);
}

static const char *announcement(void *state, const struct run_status *status)
{
    (void)status;
    return text_format("Tracing function %s... Ctrl+C to quit.",
                       describe(((struct slow *)state)->options));
}

static void heading(void *state, struct buffer *out)
{
    slow_add_heading(((struct slow *)state)->options, out);
}

static uint64_t threshold_ns(const struct slow_options *options)
{
    if (options->min_us.given)
        return llround(options->min_us.value * NS_PER_US);
    return options->min_ms.given ? (uint64_t)llround(options->min_ms.value * NS_PER_MS) : NS_PER_MS;
}

static int trace(void *state, const struct run_config *config, const struct run_observer *observer)
{
    const struct slow *slow = state;
    const struct slow_options *options = slow->options;
    const struct words *functions = &slow->tracing.invocation->operands.words;
    bool needs_stacks = format_is_document(slow->tracing.format) && !options->kernel_stacks;
    const struct slow_trace what = {
        .functions = functions->items,
        .function_count = functions->count,
        .threshold_ns = threshold_ns(options),
        .methods = options->methods.items,
        .method_count = options->methods.count,
        .spans = options->spans.items,
        .span_count = options->spans.count,
        .arguments = slow->arguments,
        .user_stacks = options->user_stacks || needs_stacks,
        .kernel_stacks = options->kernel_stacks,
        .cpu = options->cpu,
        .returned = on_returned,
        .running = on_running,
    };

    if (slow->tracing.format == FORMAT_FOLDED && !what.user_stacks && !what.kernel_stacks)
        log_warning("folded lines will hold no frames; add -U or -K");
    return trace_slow(config, &what, observer);
}

static int slow_main(const struct invocation *invocation)
{
    static const struct tracing_tool tool = {
        .lists_events = true,
        .announces_in_text = true,
        .trace = trace,
        .announcement = announcement,
        .heading = heading,
        .report = report,
        .remarks = remarks,
        .summarize = summarize,
    };
    const struct slow_options *options = invocation->options;
    const struct words *functions = &invocation->operands.words;
    struct slow slow = {.options = options};

    if (!functions->count && !options->methods.count && !options->spans.count)
        return usage_error("no function to trace; name one, such as c:open or vfs_write, or give "
                           "--method or --usdt");
    if ((options->methods.count || options->spans.count) && !tracing_has_target(invocation))
        return usage_error("--method and --usdt need a process; add -p PID or '-- COMMAND'");
    if (!functions->count && !options->spans.count &&
        (options->arguments.value > 0 || options->argument_list))
        return usage_error("a method's arguments cannot be shown; leave out -a and --args");
    for (size_t i = 0; i < options->spans.count; i++)
        if (!tracing_is_span(options->spans.items[i]))
            return usage_error("--usdt takes two probes, as PROVIDER:BEGIN,END, since one takes no "
                               "time; count it with `oldtrace calls --usdt %s PID`",
                               options->spans.items[i]);
    for (size_t i = 0; i < functions->count; i++)
        if (!functions->items[i][strspn(functions->items[i], "0123456789")])
            return usage_error("'%s' is no function; a process goes after -p", functions->items[i]);
    if (options->min_ms.given && options->min_us.given)
        return usage_error("-m and -u both set the threshold; leave out one of them");
    int status = tracing_init(&slow.tracing, &tool, invocation, options->folded)
                     ?: slow_argument_types(options, &slow.arguments);
    tracing_use_stacks(&slow.tracing, &options->stacks);
    status = status ?: tracing_run(&slow.tracing, NULL);

    table_clear(&slow.latencies);
    table_clear(&slow.cpu_unknown);
    table_clear(&slow.shown_stacks);
    profile_clear(&slow.profile);
    buffer_free(&slow.running_text);
    buffer_free(&slow.running_json);
    return status;
}

#define FIELD(name) offsetof(struct slow_options, name)

static const struct option_spec OPTIONS[] = {
    {'m', "min-ms", OPTION_FRACTION, FIELD(min_ms), .value = "MS",
     .help = "the threshold in milliseconds; the default is 1, and 0 shows every call", .max = 1e9},
    {'u', "min-us", OPTION_FRACTION, FIELD(min_us), .value = "US",
     .help = "the threshold in microseconds, which then are the unit of the output", .max = 1e12},
    {'a', "arguments", OPTION_WHOLE, FIELD(arguments), .value = "N",
     .help = "show the first N arguments, in hexadecimal", .max = SLOW_MAX_ARGUMENTS},
    {0, "args", OPTION_TEXT, FIELD(argument_list), .value = "TYPE,...",
     .help = "show the arguments by type: hex, int, uint, str, or - to skip one"},
    {0, "method", OPTION_REPEATED, FIELD(methods), .value = "PATTERN",
     .help = "time Python, Ruby or PHP methods, by name or glob; repeatable"},
    {0, "usdt", OPTION_REPEATED, FIELD(spans), .value = "PROVIDER:BEGIN,END",
     .help = "time the span between two USDT probes on a thread; repeatable"},
    {'T', "time", OPTION_FLAG, FIELD(time), .help = "begin each row with the time of day"},
    {'t', "timestamp", OPTION_FLAG, FIELD(timestamp),
     .help = "begin each row with the seconds since the first one"},
    {'U', "user-stack", OPTION_FLAG, FIELD(user_stacks), .help = "show each call's user stack"},
    {'K', "kernel-stack", OPTION_FLAG, FIELD(kernel_stacks),
     .help = "show each call's kernel stack"},
    {'f', "folded", OPTION_FLAG, FIELD(folded), .help = "the same as --format folded"},
    {0, "by", OPTION_TEXT, FIELD(by), .value = "WEIGHT", .choices = "calls|time",
     .help = "weigh each folded line by 1 (the default), or by its microseconds"},
    {0, "cpu", OPTION_FLAG, FIELD(cpu),
     .help = "show the thread, and split each call into time on and off a CPU"},
    {0, "hist", OPTION_FLAG, FIELD(histograms),
     .help = "end with a histogram of each function's slow calls, with p50, p99 and maximum"},
    STACK_OPTIONS(FIELD(stacks)),
    {0},
};

static const struct example EXAMPLES[] = {
    {"-p 185 -m 10 -U c:fsync", "each fsync of 10 ms or more in process 185, with its stack"},
    {"-p 185 --cpu './server:main.handle*'", "whether slow Go handlers compute or wait"},
    {"-p 185 -U --method '*.checkout'", "slow calls of a script's function"},
    {"-p 185 --usdt db:start,done --args str", "slow queries, with their text"},
    {"-u 500 vfs_write", "a kernel function, in every process"},
    {"-p 185 -d 30 -o slow.html c:read", "a flame graph of the time in slow reads"},
    {0},
};

const struct command command_slow = {
    .name = "slow",
    .alias = "funcslower",
    .summary = "list the slow and hung calls of a function or method",
    .usage = "[-p PID] FUNCTION... [-- COMMAND...]",
    .description = "Lists each call that takes longer than a threshold, and at the end those that "
                   "have not returned. FUNCTION is LIB:NAME for user code, where LIB is a library "
                   "or a program's path, and a bare NAME for the kernel. NAME may be a glob or a "
                   "C++ or Rust name. Without a target, every process is traced.",
    .examples = EXAMPLES,
    .options = OPTIONS,
    .options_size = sizeof(struct slow_options),
    .formats = "text|json|folded|pprof|html|svg",
    .main = slow_main,
};
