#include "core/modes/profile.h"

#include <math.h>

#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "core/report/function_table.h"
#include "core/report/json.h"
#include "tools/cli/profile_report.h"

enum {
    /* Not 100, so as not to fall into step with the program's own timers. */
    DEFAULT_HZ = 99,
    DEFAULT_TOP = 30,
};

struct profile_options {
    const char *exe;
    struct number frequency, top, interval;
    struct stack_options stacks;
    bool wall, kernel_stacks, threads, folded;
    struct words includes, excludes;
};

struct profiling {
    struct profile_report report;
    const struct profile_options *options;
    double hz;
};

static int add_table(void *state, const struct profile_view *view)
{
    struct profiling *profiling = state;
    const struct profile_options *options = profiling->options;
    double total = 0;

    for (const struct profile_row *row = table_first(&profiling->report.profile.rows); row;
         row = table_next(row))
        total += row->values[PROFILE_COUNT];
    /* A waiting stack ends in a mark, so its functions have no samples of their own. */
    return function_table_write(view, total,
                                options->top.given ? (size_t)options->top.value : DEFAULT_TOP,
                                options->wall, &profiling->report.tracing.row);
}

static void add_json(void *state, const struct profile_row *row)
{
    struct buffer *out = &((struct tracing *)state)->row;

    json_uint(out, "pid", row->pid);
    json_text(out, "comm", row->comm);
    if (row->thread)
        json_text(out, "thread", row->thread);
    labels_add_json(row->frames, row->depth, "stack", out);
    json_uint(out, "samples", profile_row_value(row, PROFILE_COUNT));
    json_uint(out, "time_ns", profile_row_value(row, PROFILE_WEIGHT));
}

static const char *describe(const struct profiling *profiling)
{
    return text_format("%s time in %s, at %g Hz", profiling->options->wall ? "wall" : "CPU",
                       profiling->report.tracing.subject, profiling->hz);
}

static int report(void *state, const struct run_status *status, enum report_kind kind)
{
    struct profiling *profiling = state;
    struct profile_legend legend = {
        .header.title = text_format("Profile of %s", describe(profiling)),
        .types = {"samples", profiling->options->wall ? "wall" : "cpu"},
        .units = {"count", "nanoseconds"},
    };

    return profile_report_emit(&profiling->report, status, kind, &legend);
}

static const char *announcement(void *state, const struct run_status *status)
{
    (void)status;
    return text_format("Tracing %s... Ctrl-C to quit.", describe(state));
}

static int trace(void *state, const struct run_config *config, const struct run_observer *observer)
{
    struct profiling *profiling = state;
    const struct profile_options *options = profiling->options;
    const struct profile_trace what = {
        .period_ns = llround(NS_PER_SECOND / profiling->hz),
        .wall = options->wall,
        .kernel_stacks = options->kernel_stacks,
        .by_thread = options->threads,
        .by_pid = profiling->report.tracing.format == FORMAT_JSON,
        .style = profiling->report.tracing.style,
        .profile = &profiling->report.profile,
    };

    return trace_profile(config, &what, observer);
}

static int profile_main(const struct invocation *invocation)
{
    static const struct tracing_tool tool = {.samples = true,
                                             .trace = trace,
                                             .announcement = announcement,
                                             .report = report,
                                             .remarks = profile_report_remarks};
    const struct profile_options *options = invocation->options;
    const struct profile_rules rules = {-1, options->includes.items, options->excludes.items,
                                        options->includes.count, options->excludes.count};
    struct profiling profiling = {
        .report = {.add_table = add_table, .add_json = add_json},
        .options = options,
        .hz = options->frequency.given ? options->frequency.value : DEFAULT_HZ,
    };
    struct tracing *tracing = &profiling.report.tracing;
    char *pid = NULL;
    int status = tracing_init(tracing, &tool, invocation, options->folded);

    tracing_use_stacks(tracing, &options->stacks);
    tracing->config.interval_ns = llround(options->interval.value * NS_PER_SECOND);
    status = status ?: tracing_choose_target(tracing, options->exe, &pid);
    status = status ?: profile_report_set_filter(&profiling.report, &rules);
    status = status ?: tracing_run(tracing, pid);
    profile_report_free(&profiling.report);
    return status;
}

#define FIELD(name) offsetof(struct profile_options, name)

static const struct option_spec OPTIONS[] = {
    {'F', "frequency", OPTION_WHOLE, FIELD(frequency), .value = "HZ",
     .help = "samples a second for each thread; the default is 99", .min = 1, .max = 10000},
    {0, "wall", OPTION_FLAG, FIELD(wall), .help = "sample the threads that wait, too"},
    {'K', "kernel-stack", OPTION_FLAG, FIELD(kernel_stacks), .help = "add the kernel's frames"},
    {'T', "top", OPTION_WHOLE, FIELD(top), .value = "N",
     .help = "show this many functions in the text; the default is 30", .min = 1, .max = 1e9},
    {0, "threads", OPTION_FLAG, FIELD(threads), .help = "keep threads apart by their names"},
    {0, "exe", OPTION_TEXT, FIELD(exe), .value = "PROGRAM",
     .help = "sample every process that runs PROGRAM, now or later"},
    {'f', "folded", OPTION_FLAG, FIELD(folded), .help = "the same as --format folded"},
    {'i', "include", OPTION_LIST, FIELD(includes), .value = "REGEX",
     .help = "keep only stacks whose folded line matches"},
    {0, "exclude", OPTION_LIST, FIELD(excludes), .value = "REGEX",
     .help = "drop stacks whose folded line matches"},
    {0, "interval", OPTION_FRACTION, FIELD(interval), .value = "SECONDS",
     .help = "report this often", .min = 0.001, .max = 1e9},
    STACK_OPTIONS(FIELD(stacks)),
    {0},
};

static const struct example EXAMPLES[] = {
    {"185 -d 10", "the functions that kept process 185 busy for ten seconds"},
    {"185 --children --wall -d 10 -o wall.html", "where a pool of workers runs and waits"},
    {"-o cpu.pb.gz -- ./job", "a whole run, for 'go tool pprof'"},
    {0},
};

const struct command command_profile = {
    .name = "profile",
    .summary = "show which functions take the time",
    .usage = "(PID | --exe PROGRAM | -- COMMAND...)",
    .description = "Samples the stacks of the threads that are on a CPU, or with --wall of every "
                   "thread, and prints the functions with the most samples last. It places no "
                   "probe and does not stop the process.",
    .examples = EXAMPLES,
    .options = OPTIONS,
    .options_size = sizeof(struct profile_options),
    .formats = "text|json|folded|pprof|html|svg",
    .main = profile_main,
};
