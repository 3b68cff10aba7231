#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "core/modes/modes.h"
#include "core/report/json.h"
#include "tools/cli/latency.h"
#include "tools/cli/tracing.h"

struct calls_options {
    const char *language, *sort;
    struct number top;
    bool latency, syscalls, milliseconds, histograms;
    struct words functions, usdts, methods;
};

enum {
    NAME_WIDTH = 50,
    MIN_NAME_WIDTH = 20,
    NUMBER_WIDTH = 13,
};

enum order {
    BY_CALLS,
    BY_TIME,
    BY_SELF,
};

struct calls {
    struct tracing tracing;
    const struct calls_options *options;
    struct calls_trace what;
    enum order order;
    const struct call_total *rows; /* those to show in the coming report */
    size_t row_count;
    size_t name_width;
};

static uint64_t sort_key(const struct call_total *row, enum order order)
{
    return order == BY_CALLS ? row->calls : order == BY_TIME ? row->time_ns : row->self_ns;
}

static int compare_rows(const void *left, const void *right, void *order)
{
    const struct call_total *a = left, *b = right;
    uint64_t x = sort_key(a, *(enum order *)order), y = sort_key(b, *(enum order *)order);

    return x != y ? (x > y) - (x < y) : strcmp(a->name, b->name);
}

static int on_table(void *state, struct call_total *rows, size_t count)
{
    struct calls *calls = state;
    size_t top = (size_t)calls->options->top.value;

    calls->row_count = top && top < count ? top : count;
    if (count) {
        qsort_r(rows, count, sizeof(*rows), compare_rows, &calls->order);
        calls->rows = rows + (count - calls->row_count);
    }
    return 0;
}

static size_t characters_in(const char *text)
{
    size_t count = 0;

    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

/* On a terminal, the names get as much room as they need or the numbers leave. */
static size_t choose_name_width(const struct calls *calls)
{
    size_t numbers = 9 + NUMBER_WIDTH * (size_t)(calls->what.timed + (calls->order == BY_SELF)),
           width = NAME_WIDTH;

    if (!calls->tracing.columns)
        return width;
    for (size_t i = 0; i < calls->row_count; i++)
        width = MAX(width, characters_in(calls->rows[i].name));
    return MIN(width, MAX(calls->tracing.columns, numbers + MIN_NAME_WIDTH) - numbers);
}

/* On a terminal, a name that is too long loses its start, which is a path or a namespace. */
static void add_name(const struct calls *calls, const char *name, struct buffer *out)
{
    const char *dots =
        calls->tracing.columns && characters_in(name) > calls->name_width ? "..." : "";

    while (*dots &&
           (characters_in(name) + strlen(dots) > calls->name_width || (*name & 0xc0) == 0x80))
        name++;

    size_t padded = calls->name_width - strlen(dots) +
                    (calls->tracing.columns ? strlen(name) - characters_in(name) : 0);
    buffer_printf(out, "%s%-*s", dots, (int)padded, name);
}

static void add_heading(const struct calls *calls, struct buffer *out)
{
    const char *unit = calls->options->milliseconds ? "ms" : "us";
    int width = calls->tracing.columns ? NUMBER_WIDTH - 1 : 0;

    buffer_printf(out, "\n%-*s %8s", (int)calls->name_width, "METHOD", "# CALLS");
    if (calls->what.timed)
        buffer_printf(out, " %*s", width, text_format("TIME (%s)", unit));
    if (calls->order == BY_SELF)
        buffer_printf(out, " %*s", width, text_format("SELF (%s)", unit));
    buffer_add_text(out, "\n");
}

static void add_time(const struct calls *calls, const struct call_total *row, uint64_t ns,
                     struct buffer *out)
{
    int width = calls->tracing.columns ? NUMBER_WIDTH - 1 : calls->order == BY_SELF ? 9 : 6;

    if (row->untimed)
        buffer_printf(out, " %*s", width, "-");
    else
        buffer_printf(out, " %*.2f", width,
                      (double)ns / (calls->options->milliseconds ? NS_PER_MS : NS_PER_US));
}

static void add_text(const struct calls *calls, const struct call_total *row, struct buffer *out)
{
    add_name(calls, row->name, out);
    buffer_printf(out, " %8" PRIu64, row->calls);
    if (calls->what.timed)
        add_time(calls, row, row->time_ns, out);
    if (calls->order == BY_SELF)
        add_time(calls, row, row->self_ns, out);
    buffer_add_text(out, "\n");
}

static void add_json(struct calls *calls, const struct call_total *row,
                     const struct run_status *status, enum report_kind kind)
{
    struct buffer *out = &calls->tracing.row;

    json_begin(out, "call");
    json_text(out, "name", row->name);
    json_uint(out, "calls", row->calls);
    if (calls->what.timed && row->untimed) {
        json_text(out, "time_ns", NULL);
        json_text(out, "self_ns", NULL);
    } else if (calls->what.timed) {
        json_uint(out, "time_ns", row->time_ns);
        json_uint(out, "self_ns", row->self_ns);
    }
    if (row->latency) {
        latency_add_json_percentiles(row->latency, out);
        latency_add_json_histogram(row->latency, out);
    }
    tracing_add_report(&calls->tracing, status, kind);
    json_end(out);
}

static int report(void *state, const struct run_status *status, enum report_kind kind)
{
    struct calls *calls = state;
    struct tracing *tracing = &calls->tracing;
    bool text = tracing->format == FORMAT_TEXT;
    int err = 0;

    if (kind == REPORT_INTERVAL && output_is_full(tracing->output)) {
        for (size_t i = 0; i < calls->row_count; i++)
            output_drop(tracing->output, calls->rows[i].calls);
        return 0;
    }
    if (text) {
        calls->name_width = choose_name_width(calls);
        add_heading(calls, &tracing->row);
        err = tracing_emit(tracing, 0);
    }
    for (size_t i = 0; !err && i < calls->row_count; i++) {
        if (text)
            add_text(calls, &calls->rows[i], &tracing->row);
        else
            add_json(calls, &calls->rows[i], status, kind);
        err = tracing_emit(tracing, kind == REPORT_SO_FAR ? 0 : calls->rows[i].calls);
    }
    for (size_t i = 0; !err && text && i < calls->row_count; i++) {
        if (calls->rows[i].latency && calls->rows[i].latency->count)
            latency_add_chart(calls->rows[i].name, calls->rows[i].latency, &tracing->row);
        err = tracing_emit(tracing, 0);
    }
    return err;
}

static const char *announcement(void *state, const struct run_status *status)
{
    const struct calls *calls = state;

    return text_format("Tracing calls in %s (language: %s)... Ctrl-C to quit.",
                       calls->tracing.subject,
                       calls->what.language && status->language ? status->language : "none");
}

static int trace(void *state, const struct run_config *config, const struct run_observer *observer)
{
    struct calls *calls = state;

    if (calls->options->language && !calls->what.language &&
        strcmp(calls->options->language, "none"))
        log_warning("-l %s has no effect: with --func or --usdt, no language is traced",
                    calls->options->language);
    return trace_calls(config, &calls->what, observer);
}

static int choose_what(struct calls *calls)
{
    const struct calls_options *options = calls->options;
    const char *sort = options->sort ?: options->latency || options->histograms ? "time" : "calls";
    bool named = (options->functions.count || options->usdts.count) && !options->methods.count;
    bool none = options->language ? !strcmp(options->language, "none")
                                  : options->syscalls && !options->methods.count;

    if (none && options->methods.count)
        return usage_error("-l none leaves --method nothing to match; leave out one of them");
    if (none && !named && !options->syscalls)
        return usage_error("-l none leaves nothing to count; add -S, --func or --usdt");
    for (size_t i = 0; i < options->usdts.count; i++)
        if (strchr(options->usdts.items[i], ',') ? !tracing_is_span(options->usdts.items[i])
                                                 : !strchr(options->usdts.items[i], ':'))
            return usage_error("--usdt takes PROVIDER:NAME or PROVIDER:BEGIN,END, not '%s'; "
                               "'oldtrace list PID' shows "
                               "the probes",
                               options->usdts.items[i]);
    calls->order = !strcmp(sort, "calls") ? BY_CALLS : !strcmp(sort, "time") ? BY_TIME : BY_SELF;
    calls->what = (struct calls_trace){
        .language = !named && !none,
        .runtime = options->language && !named && !none ? runtime_named(options->language) : NULL,
        .syscalls = options->syscalls,
        .timed = options->latency || options->histograms || calls->order != BY_CALLS,
        .histograms = options->histograms,
        .functions = options->functions.items,
        .function_count = options->functions.count,
        .usdts = options->usdts.items,
        .usdt_count = options->usdts.count,
        .methods = options->methods.items,
        .method_count = options->methods.count,
        .table = on_table,
    };
    return 0;
}

static int calls_main(const struct invocation *invocation)
{
    static const struct tracing_tool tool = {
        .announces_in_text = true, .trace = trace, .announcement = announcement, .report = report};
    static const struct option_spec interval_rule = {
        .kind = OPTION_FRACTION, .value = "INTERVAL", .min = 0.001, .max = 1e9};
    const struct words *operands = &invocation->operands.words;
    size_t pids = !tracing_has_target(invocation);
    struct calls calls = {.options = invocation->options};
    struct number interval = {0};

    if (operands->count < pids)
        return usage_error("no process to trace; give its PID or name, or '-- COMMAND'");
    if (operands->count > pids + 1)
        return usage_error("unexpected argument '%s'; for several processes, repeat -p",
                           operands->items[pids + 1]);
    int status = tracing_init(&calls.tracing, &tool, invocation, false) ?: choose_what(&calls);
    if (!status && operands->count > pids)
        status = options_read_number(&interval_rule, operands->items[pids], &interval);
    calls.tracing.config.interval_ns = llround(interval.value * NS_PER_SECOND);
    return status ?: tracing_run(&calls.tracing, pids ? operands->items[0] : NULL);
}

static const char *languages(void)
{
    return text_format("%s|none", runtime_names(ACTIVITY_CALLS));
}

#define FIELD(name) offsetof(struct calls_options, name)

static const struct option_spec OPTIONS[] = {
    {'l', "language", OPTION_TEXT, FIELD(language), .value = "LANG",
     .help = "the runtime, if it is not to be detected", .list_choices = languages},
    {'T', "top", OPTION_WHOLE, FIELD(top), .value = "N", .help = "show only the N largest rows",
     .max = 1e9},
    {'L', "latency", OPTION_FLAG, FIELD(latency), .help = "time the calls, and sort by time"},
    {'S', "syscalls", OPTION_FLAG, FIELD(syscalls),
     .help = "count system calls; add -l to count methods as well"},
    {'m', "milliseconds", OPTION_FLAG, FIELD(milliseconds),
     .help = "show times in milliseconds instead of microseconds"},
    {0, "func", OPTION_REPEATED, FIELD(functions), .value = "FUNCTION",
     .help = "count a native or Go function, as LIB:NAME; NAME may be a glob; repeatable"},
    {0, "usdt", OPTION_REPEATED, FIELD(usdts), .value = "PROVIDER:NAME",
     .help = "count a USDT probe, or time the span PROVIDER:BEGIN,END; repeatable"},
    {0, "method", OPTION_REPEATED, FIELD(methods), .value = "PATTERN",
     .help = "show only these methods, by name or glob; repeatable"},
    {0, "hist", OPTION_FLAG, FIELD(histograms),
     .help = "add a latency histogram for each row, with p50, p99 and maximum; implies -L"},
    {0, "sort", OPTION_TEXT, FIELD(sort), .value = "KEY",
     .help = "what to sort by; self is time less that of traced callees, and adds a column",
     .choices = "calls|time|self"},
    {0},
};

static const struct example EXAMPLES[] = {
    {"-L -T 10 185", "the ten methods that take the most time in process 185"},
    {"-S 185 1", "its system calls, every second"},
    {"--func 'c:str*' 185", "calls of libc's string functions"},
    {"--sort self --hist -T 3 --children 185", "the three most expensive methods of a worker pool"},
    {0},
};

const struct command command_calls = {
    .name = "calls",
    .alias = "ucalls",
    .summary = "count and time methods, functions and system calls",
    .usage = "(PID [INTERVAL] | [INTERVAL] -- COMMAND...)",
    .description = "Counts the calls of each Java, Python, Ruby, PHP, Perl or Tcl method, or of "
                   "native functions, USDT probes and system calls. The table comes when tracing "
                   "stops, or every INTERVAL seconds, with the largest row last.",
    .examples = EXAMPLES,
    .options = OPTIONS,
    .options_size = sizeof(struct calls_options),
    .formats = "text|json",
    .main = calls_main,
};
