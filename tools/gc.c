#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "core/modes/modes.h"
#include "core/report/html.h"
#include "core/report/json.h"
#include "tools/cli/latency.h"
#include "tools/cli/tracing.h"

/* The timeline keeps its rows in memory until the end. */
#define TIMELINE_LIMIT ((size_t)32 << 20)

struct gc_options {
    const char *language, *filter;
    struct number minimum;
    bool milliseconds, time, all_pauses;
};

struct pause_total {
    uint64_t total_ns, max_to_stop_ns;
    struct histogram lengths;
};

struct gc {
    struct tracing tracing;
    const struct gc_options *options;
    struct pause_total totals[PAUSE_OTHER + 1];
    uint64_t cpu_ns;
    struct collector_time collector;
    struct buffer timeline;
};

static void add_text(struct gc *gc, const struct event_source *source, const struct pause *pause)
{
    struct tracing *tracing = &gc->tracing;
    double unit = gc->options->milliseconds ? NS_PER_MS : NS_PER_US;

    if (gc->options->time) {
        tracing_add_clock(tracing, pause->start_ns);
        buffer_printf(&tracing->row, ".%03llu ",
                      tracing_wall_ns(tracing, pause->start_ns) / NS_PER_MS % 1000);
    }
    buffer_printf(&tracing->row, "%-8.3f %-8.2f ",
                  (double)tracing_since_start(tracing, pause->start_ns) / NS_PER_SECOND,
                  (double)pause->duration_ns / unit);
    if (tracing_has_several(tracing))
        buffer_printf(&tracing->row, "%s[%d]: ", source->comm, source->pid);
    size_t start = tracing->row.size;
    buffer_printf(&tracing->row, "%s\n", pause->description);
    if (!tracing->row.failed)
        text_clean(tracing->row.bytes + start, strlen(pause->description));
}

static void add_json(struct gc *gc, const struct event_source *source, const struct pause *pause)
{
    struct buffer *out = &gc->tracing.row;

    json_begin(out, "gc");
    tracing_add_times(&gc->tracing, pause->start_ns, pause->duration_ns, out);
    json_uint(out, "pid", source->pid);
    json_uint(out, "tid", source->tid);
    json_text(out, "comm", source->comm);
    json_text(out, "description", pause->description);
    json_text(out, "kind", pause->kind == PAUSE_GC ? "gc" : "other");
    json_bool(out, "counted", pause->counted);
    if (pause->reason) {
        json_text(out, "reason", pause->reason);
        json_uint(out, "to_stop_ns", pause->to_stop_ns);
    }
    json_end(out);
}

static int add_to_timeline(struct gc *gc, const struct event_source *source,
                           const struct pause *pause)
{
    struct buffer *out = &gc->timeline;

    if (out->size >= TIMELINE_LIMIT) {
        if (!output_losses(gc->tracing.output).rows)
            log_warning("the timeline is full, and later pauses reach only its totals; hide short "
                        "ones with -M, or write JSON");
        output_drop(gc->tracing.output, 1);
        return 0;
    }
    json_open_array(out, NULL);
    json_uint(out, NULL, tracing_since_start(&gc->tracing, pause->start_ns));
    json_uint(out, NULL, pause->duration_ns);
    json_uint(out, NULL, pause->kind == PAUSE_OTHER);
    json_text(out, NULL, pause->description);
    if (tracing_has_several(&gc->tracing))
        json_text(out, NULL, text_format("%s[%d]", source->comm, source->pid));
    json_close_array(out);
    return out->failed ? error_no_memory() : 0;
}

static bool is_shown(const struct gc_options *options, const struct pause *pause)
{
    return pause->shown && (options->all_pauses || !pause->all_pauses_only) &&
           (double)pause->duration_ns >= options->minimum.value * NS_PER_MS &&
           (!options->filter || strstr(pause->description, options->filter));
}

static void count_pause(struct pause_total *total, const struct pause *pause)
{
    total->total_ns += pause->duration_ns;
    histogram_add(&total->lengths, pause->duration_ns);
    if (pause->to_stop_ns > total->max_to_stop_ns)
        total->max_to_stop_ns = pause->to_stop_ns;
}

static int on_pause(void *state, const struct event_source *source, const struct pause *given)
{
    struct gc *gc = state;
    struct pause described = *given, *pause = &described;
    char stop[256];

    if (pause->counted)
        count_pause(&gc->totals[pause->kind], pause);
    if (pause->all_pauses_only && pause->reason) {
        snprintf(stop, sizeof(stop), "stop the world: %.200s (%llu us to stop)", pause->reason,
                 (pause->to_stop_ns + NS_PER_US / 2) / NS_PER_US);
        pause->description = stop;
    }
    if (!is_shown(gc->options, pause) || (pause->changes_nothing && gc->tracing.columns))
        return 0;
    if (gc->tracing.format == FORMAT_HTML)
        return add_to_timeline(gc, source, pause);
    (gc->tracing.format == FORMAT_JSON ? add_json : add_text)(gc, source, pause);
    return tracing_emit_event(&gc->tracing);
}

static void on_cpu_used(void *state, uint64_t total_ns, struct collector_time collector)
{
    struct gc *gc = state;

    gc->cpu_ns += total_ns;
    gc->collector.cpu_ns += collector.cpu_ns;
    gc->collector.waiting_ns += collector.waiting_ns;
}

/* Once the estimated waits are the larger part, their error swamps what is left. */
static bool knows_collector_share(const struct gc *gc)
{
    return gc->cpu_ns && gc->collector.waiting_ns <= gc->collector.cpu_ns;
}

/* A cycle that began before the run counts in full, which can take a short run past 100%. */
static double collector_share(const struct gc *gc)
{
    return fmin(100, 100.0 * (double)gc->collector.cpu_ns / (double)gc->cpu_ns);
}

static double share_of(const struct pause_total *total, const struct run_status *status)
{
    return status->elapsed_ns ? 100.0 * (double)total->total_ns / (double)status->elapsed_ns : 0;
}

static void add_total(const struct pause_total *total, const char *singular, const char *plural,
                      const struct run_status *status, struct buffer *out)
{
    uint64_t count = total->lengths.count;

    buffer_printf(out, "%" PRIu64 " %s", count, count == 1 ? singular : plural);
    if (count) {
        buffer_add_text(out, ": total ");
        latency_add_duration(total->total_ns, out);
        buffer_printf(out, " (%.2f%% of wall time), ", share_of(total, status));
        latency_add_percentiles(&total->lengths, out);
    }
    buffer_add_text(out, "\n");
}

static void remarks(void *state, const struct run_status *status, struct buffer *out)
{
    const struct gc *gc = state;
    const struct pause_total *own = &gc->totals[PAUSE_GC], *other = &gc->totals[PAUSE_OTHER];
    uint64_t to_stop =
        own->max_to_stop_ns > other->max_to_stop_ns ? own->max_to_stop_ns : other->max_to_stop_ns;

    add_total(own, "GC pause", "GC pauses", status, out);
    if (other->lengths.count)
        add_total(other, "other stop of the world", "other stops of the world", status, out);
    if (knows_collector_share(gc)) {
        buffer_add_text(out, "The collector used ");
        latency_add_duration(gc->collector.cpu_ns, out);
        buffer_printf(out, " of CPU time, %.1f%% of the program's.\n", collector_share(gc));
    } else if (gc->cpu_ns) {
        buffer_add_text(out, "The collector's CPU time is not known, because the program mostly "
                             "waited for a CPU; 'oldtrace profile' measures it.\n");
    }
    if (to_stop) {
        buffer_add_text(out, "Threads took up to ");
        latency_add_duration(to_stop, out);
        buffer_add_text(out, " to stop.\n");
    }
    if ((to_stop || other->lengths.count) && !gc->options->all_pauses)
        buffer_add_text(out, "--all-pauses lists every stop of the world, with its reason.\n");
}

static void summarize(void *state, const struct run_status *status, struct buffer *out)
{
    const struct gc *gc = state;

    for (int kind = PAUSE_GC; kind <= PAUSE_OTHER; kind++) {
        const struct pause_total *total = &gc->totals[kind];

        json_open_object(out, kind == PAUSE_GC ? "pauses" : "other_pauses");
        json_uint(out, "count", total->lengths.count);
        json_uint(out, "total_ns", total->total_ns);
        json_number(out, "percent", share_of(total, status));
        latency_add_json_percentiles(&total->lengths, out);
        json_uint(out, "max_to_stop_ns", total->max_to_stop_ns);
        latency_add_json_histogram(&total->lengths, out);
        json_close_object(out);
    }
    if (knows_collector_share(gc)) {
        json_uint(out, "cpu_ns", gc->cpu_ns);
        json_uint(out, "collector_cpu_ns", gc->collector.cpu_ns);
        json_number(out, "collector_cpu_percent", collector_share(gc));
    }
}

static const char *describe(const struct gc *gc, const struct run_status *status)
{
    return text_format("%s%s%s", status->language ?: "", status->language ? " " : "",
                       gc->tracing.subject);
}

static int report(void *state, const struct run_status *status, enum report_kind kind)
{
    struct gc *gc = state;
    struct buffer data = {0}, notes = {0};
    uint64_t left_out = output_losses(gc->tracing.output).rows;

    if (gc->tracing.format != FORMAT_HTML)
        return 0;
    remarks(gc, status, &notes);
    if (left_out)
        buffer_printf(&notes, "warning: the last %" PRIu64 " rows did not fit\n", left_out);
    gc->tracing.filtered = gc->options->filter || gc->options->minimum.value > 0;

    struct page_header header = tracing_page_header(
        &gc->tracing, status, text_format("Pauses of %s", describe(gc, status)), &notes);
    html_begin_data(&data, &header);
    summarize(gc, status, &data);
    json_open_array(&data, "rows");
    buffer_add(&data, gc->timeline.bytes, gc->timeline.size);
    json_close_array(&data);

    int err = html_write_page(HTML_TIMELINE, &data, &gc->tracing.row);
    buffer_free(&data);
    buffer_free(&notes);
    return err ?: tracing_emit(&gc->tracing, kind == REPORT_FINAL ? status->events - left_out : 0);
}

static const char *announcement(void *state, const struct run_status *status)
{
    return text_format("Tracing garbage collections in %s... Ctrl-C to quit.",
                       describe(state, status));
}

static void heading(void *state, struct buffer *out)
{
    const struct gc_options *options = ((struct gc *)state)->options;

    buffer_printf(out, "%sSTART    TIME (%s) DESCRIPTION\n", options->time ? "CLOCK        " : "",
                  options->milliseconds ? "ms" : "us");
}

static int trace(void *state, const struct run_config *config, const struct run_observer *observer)
{
    const char *language = ((struct gc *)state)->options->language;
    const struct gc_trace what = {language ? runtime_named(language) : NULL, on_pause, on_cpu_used};

    return trace_gc(config, &what, observer);
}

static int gc_main(const struct invocation *invocation)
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
    const struct words *operands = &invocation->operands.words;
    size_t wanted = !tracing_has_target(invocation);
    struct gc gc = {.options = invocation->options};

    if (operands->count < wanted)
        return usage_error("no process to trace; give its PID or name, or '-- COMMAND'");
    if (operands->count > wanted)
        return usage_error("unexpected argument '%s'; for several processes, repeat -p",
                           operands->items[wanted]);
    int status = tracing_init(&gc.tracing, &tool, invocation, false)
                     ?: tracing_run(&gc.tracing, wanted ? operands->items[0] : NULL);
    buffer_free(&gc.timeline);
    return status;
}

static const char *languages(void)
{
    return runtime_names(ACTIVITY_GC);
}

#define FIELD(name) offsetof(struct gc_options, name)

static const struct option_spec OPTIONS[] = {
    {'l', "language", OPTION_TEXT, FIELD(language), .value = "LANG",
     .help = "the runtime, if it is not to be detected", .list_choices = languages},
    {'m', "milliseconds", OPTION_FLAG, FIELD(milliseconds),
     .help = "show times in milliseconds instead of microseconds"},
    {'M', "minimum", OPTION_FRACTION, FIELD(minimum), .value = "MS",
     .help = "hide collections shorter than this", .max = 1e9},
    {'F', "filter", OPTION_TEXT, FIELD(filter), .value = "TEXT",
     .help = "show only descriptions that contain TEXT"},
    {'T', "time", OPTION_FLAG, FIELD(time), .help = "begin each row with the time of day"},
    {0, "all-pauses", OPTION_FLAG, FIELD(all_pauses),
     .help = "list every JVM safepoint and Go stop of the world too"},
    {0},
};

static const struct example EXAMPLES[] = {
    {"185", "each collection in process 185"},
    {"-mT -M 10 --all-pauses java", "every pause of 10 ms or more in the process named java"},
    {"-d 60 -o pauses.html 185", "a timeline of one minute"},
    {"-- python3 job.py", "a program from its start"},
    {0},
};

const struct command command_gc = {
    .name = "gc",
    .alias = "ugc",
    .summary = "list garbage collections and other pauses",
    .usage = "(PID | -- COMMAND...)",
    .description =
        "Lists each garbage collection of a Go, Java, Node, PHP, Python or Ruby process as "
        "it ends, and sums up the pauses when tracing stops.",
    .examples = EXAMPLES,
    .options = OPTIONS,
    .options_size = sizeof(struct gc_options),
    .formats = "text|json|html",
    .main = gc_main,
};
