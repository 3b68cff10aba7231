#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "core/modes/modes.h"
#include "core/report/json.h"
#include "tools/cli/profile_report.h"

/* Every stack ends in one of these. Left in, they would be all that pprof's -top shows. */
static const char ALLOCATORS[] =
    "(__libc_|je_|tc_)?(malloc|calloc|realloc(array)?|(posix_)?memalign|aligned_alloc|p?valloc)|"
    "operator new.*|"
    "runtime\\.(mallocgc.*|newobject|newarray|makeslice(copy)?|growslice|\\(\\*mcache\\)\\..*)";

static const char UNATTRIBUTED[] = "[unattributed]";

struct alloc_options {
    const char *exe, *language, *libjvm, *unwind;
    struct number sample, min_share, interval;
    struct stack_options stacks;
    bool folded, bytes, live, accepted, debug;
    struct words includes, excludes, exe_or_excludes;
};

struct alloc {
    struct profile_report report;
    const struct alloc_options *options;
};

static int on_sample(void *state, const struct alloc_sample *sample)
{
    struct alloc *alloc = state;
    enum format format = alloc->report.tracing.format;
    struct frames frames;

    frames.depth = 0;
    frames_add_stack(&frames, sample->stack, alloc->report.tracing.style);
    if (!sample->stack)
        frames_add(&frames, UNATTRIBUTED);

    /* What a format does not show must not keep equal stacks apart. */
    const struct profile_row row = {
        .root = frame_name(sample->root),
        .comm = format == FORMAT_FOLDED || format == FORMAT_HTML || format == FORMAT_SVG
                    ? NULL
                    : frame_name(sample->source.comm),
        .pid = format == FORMAT_TEXT || format == FORMAT_JSON ? sample->source.pid : 0,
        .frames = frames.labels,
        .depth = frames.depth,
        .values = {sample->objects, sample->bytes},
        .variances = {sample->objects_variance, sample->bytes_variance},
    };
    return profile_add(&alloc->report.profile, &row) ? 0 : error_no_memory();
}

static void add_text(void *state, const struct profile_row *row)
{
    struct profile_report *report = state;
    struct buffer *out = &report->tracing.row;
    enum profile_value value = report->value;
    double error = (double)profile_row_error(row, value);

    labels_add_text(row->frames, row->depth, out);
    if (row->root != row->comm)
        buffer_printf(out, "    [class %s]\n", row->root);
    buffer_printf(out, "-- %s (%d)\n%" PRIu64 "\n", row->comm, row->pid,
                  profile_row_value(row, value));
    if (error)
        buffer_printf(out, "+-%.0f%%\n", ceil(100 * error / fmax(row->values[value], 1)));
    buffer_add_text(out, "\n");
}

static void add_json(void *state, const struct profile_row *row)
{
    struct buffer *out = &((struct tracing *)state)->row;

    json_text(out, "root", row->root);
    json_uint(out, "pid", row->pid);
    json_text(out, "comm", row->comm);
    labels_add_json(row->frames, row->depth, "stack", out);
    json_uint(out, "objects", profile_row_value(row, PROFILE_COUNT));
    json_uint(out, "bytes", profile_row_value(row, PROFILE_WEIGHT));
    json_uint(out, "objects_error", profile_row_error(row, PROFILE_COUNT));
    json_uint(out, "bytes_error", profile_row_error(row, PROFILE_WEIGHT));
}

static const char *describe(const struct alloc *alloc, const struct run_status *status)
{
    return text_format("%s (language: %s)", alloc->report.tracing.subject, status->language ?: "c");
}

static int report(void *state, const struct run_status *status, enum report_kind kind)
{
    struct alloc *alloc = state;
    bool live = alloc->options->live;
    struct profile_legend legend = {
        .header.title =
            text_format("%s in %s", live ? "Live memory" : "Allocations", describe(alloc, status)),
        .types = {live ? "inuse_objects" : "alloc_objects", live ? "inuse_space" : "alloc_space"},
        .units = {"count", "bytes"},
        .plumbing = ALLOCATORS,
    };

    return profile_report_emit(&alloc->report, status, kind, &legend);
}

static const char *announcement(void *state, const struct run_status *status)
{
    const char *counted = status->counted ? text_format(", counting %s", status->counted) : "";

    return text_format("Tracing %sallocations in %s%s... Ctrl-C to quit.",
                       ((struct alloc *)state)->options->live ? "live " : "",
                       describe(state, status), counted);
}

static void begin_live(void *state)
{
    profile_clear(&((struct alloc *)state)->report.profile);
}

static int trace(void *state, const struct run_config *config, const struct run_observer *observer)
{
    const struct alloc_options *options = ((struct alloc *)state)->options;
    const char *language = options->language ?: options->libjvm ? "java" : NULL;
    struct alloc_trace what = {
        .runtime = language ? runtime_named(language) : NULL,
        .sample = (uint64_t)options->sample.value,
        .libjvm = options->libjvm,
        .begin_live = options->live ? begin_live : NULL,
        .sample_taken = on_sample,
    };

    if (options->unwind && strcmp(options->unwind, "auto"))
        what.unwind = strcmp(options->unwind, "user") ? UNWIND_KERNEL : UNWIND_USER;
    return trace_alloc(config, &what, observer);
}

/* -e is --exe in one of the scripts that users come from, and --exclude in the other. */
static int choose_target(struct alloc *alloc, const struct invocation *invocation, char **pid)
{
    const struct words *either = &alloc->options->exe_or_excludes;
    const char *exe = alloc->options->exe;

    if (either->count && !tracing_has_target(invocation) && !invocation->operands.words.count) {
        if (either->count > 1 || exe)
            return usage_error(
                "without a PID, -e is --exe and takes one program; for patterns, use "
                "--exclude");
        exe = either->items[0];
    }
    return tracing_choose_target(&alloc->report.tracing, exe, pid);
}

static int make_filter(struct alloc *alloc)
{
    const struct alloc_options *options = alloc->options;
    const struct words *first = &options->excludes, *more = &options->exe_or_excludes;
    size_t count = first->count + (alloc->report.tracing.config.exe ? 0 : more->count);
    char **excludes = calloc(count + 1, sizeof(char *));

    if (!excludes)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        excludes[i] = i < first->count ? first->items[i] : more->items[i - first->count];

    const struct profile_rules rules = {
        .min_share = options->min_share.given ? options->min_share.value : -1,
        .includes = options->includes.items,
        .include_count = options->includes.count,
        .excludes = excludes,
        .exclude_count = count,
    };
    int status = profile_report_set_filter(&alloc->report, &rules);
    free(excludes);
    return status;
}

static int alloc_main(const struct invocation *invocation)
{
    static const struct tracing_tool tool = {.trace = trace,
                                             .announcement = announcement,
                                             .report = report,
                                             .remarks = profile_report_remarks};
    const struct alloc_options *options = invocation->options;
    struct alloc alloc = {.report = {.value = options->bytes ? PROFILE_WEIGHT : PROFILE_COUNT,
                                     .add_text = add_text,
                                     .add_json = add_json},
                          .options = options};
    char *pid = NULL;

    if (options->debug)
        log_set_verbose(true);
    if (options->libjvm && options->language && strcmp(options->language, "java"))
        return usage_error("-j is for Java, not for -l %s; leave out one", options->language);
    int status = tracing_init(&alloc.report.tracing, &tool, invocation, options->folded);
    tracing_use_stacks(&alloc.report.tracing, &options->stacks);
    alloc.report.tracing.config.interval_ns = llround(options->interval.value * NS_PER_SECOND);
    status = status ?: choose_target(&alloc, invocation, &pid);
    status = status ?: make_filter(&alloc);
    status = status ?: tracing_run(&alloc.report.tracing, pid);
    profile_report_free(&alloc.report);
    return status;
}

static const char *languages(void)
{
    return runtime_names(ACTIVITY_ALLOC);
}

#define FIELD(name) offsetof(struct alloc_options, name)

static const struct option_spec OPTIONS[] = {
    {0, "exe", OPTION_TEXT, FIELD(exe), .value = "PROGRAM",
     .help = "trace every process that runs PROGRAM, now or later"},
    {'l', "language", OPTION_TEXT, FIELD(language), .value = "LANG",
     .help = "the runtime, if it is not to be detected", .list_choices = languages},
    {'s', "sample", OPTION_WHOLE, FIELD(sample), .value = "N",
     .help = "see every allocation and record one in N; 1 is exact, and costs the most", .min = 1,
     .max = 1e15},
    {0, "bytes", OPTION_FLAG, FIELD(bytes), .help = "show bytes instead of allocations"},
    {0, "live", OPTION_FLAG, FIELD(live),
     .help = "show only what has not been freed, to find a leak"},
    {'f', "folded", OPTION_FLAG, FIELD(folded), .help = "the same as --format folded"},
    {'i', "include", OPTION_LIST, FIELD(includes), .value = "REGEX",
     .help = "keep only stacks whose folded line matches"},
    {0, "exclude", OPTION_LIST, FIELD(excludes), .value = "REGEX",
     .help = "drop stacks whose folded line matches"},
    {'e', NULL, OPTION_LIST, FIELD(exe_or_excludes), .value = "VALUE",
     .help = "--exclude with -p or a command, and otherwise --exe"},
    {0, "min-share", OPTION_FRACTION, FIELD(min_share), .value = "PERCENT",
     .help = "keep only classes or processes with more than this share", .max = 100},
    {0, "interval", OPTION_FRACTION, FIELD(interval), .value = "SECONDS",
     .help = "report this often", .min = 0.001, .max = 1e9},
    {'j', "libjvm", OPTION_TEXT, FIELD(libjvm), .value = "LIBJVM",
     .help = "the path of libjvm.so, if it is not found"},
    {0, "unwind", OPTION_TEXT, FIELD(unwind), .value = "MODE",
     .help = "walk frame pointers in the kernel, or unwind a copy of the stack",
     .choices = "auto|kernel|user"},
    STACK_OPTIONS(FIELD(stacks)),
    {'a', NULL, OPTION_FLAG, FIELD(accepted), .help = "no effect; accepted for older scripts"},
    {0, "debug", OPTION_FLAG, FIELD(debug), .help = "the same as -v"},
    {'g', NULL, OPTION_REFUSED, .help = "alloc has no -g; for collections, run 'oldtrace gc PID'"},
    {0},
};

static const struct example EXAMPLES[] = {
    {"-p 185 -d 10 -o profile.html", "a flame graph of ten seconds of process 185"},
    {"-p 185 -d 10 -o profile.pb.gz", "the same for 'go tool pprof'"},
    {"-p 185 -f --bytes -i 'json\\.' --interval 60", "bytes under JSON code, every minute"},
    {"-p 185 --live --bytes --interval 60", "a leak: what is still held, every minute"},
    {"-s 1 -- ./server", "every allocation of a program, from its start"},
    {0},
};

const struct command command_alloc = {
    .name = "alloc",
    .summary = "show which stacks allocate memory",
    .usage = "(PID | --exe PROGRAM | -- COMMAND...)",
    .description = "Sums up the allocations of a program by stack, and "
                   "prints the largest last. Without -s, the numbers are estimated in the cheapest "
                   "way that the runtime allows.",
    .examples = EXAMPLES,
    .options = OPTIONS,
    .options_size = sizeof(struct alloc_options),
    .formats = "text|json|folded|pprof|html|svg",
    .main = alloc_main,
};
