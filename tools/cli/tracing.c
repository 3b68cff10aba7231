#include "tools/cli/tracing.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "core/report/html.h"
#include "core/report/json.h"
#include "core/report/pprof.h"
#include "core/report/svg.h"
#include "tools/cli/messages.h"
#include "tools/cli/provenance.h"

#define DEFAULT_COLUMNS 80

/* How long a reader that keeps reading may hold up the event loop. */
enum {
    TICK_PATIENCE_MS = 10,
    REPORT_PATIENCE_MS = 100,
};

/* After SIGTERM or SIGHUP no one is there to send a second signal, so the wait must end itself. */
#define UNATTENDED_STALL_MS 5000

bool tracing_has_target(const struct invocation *invocation)
{
    return invocation->tracing.pids.count || invocation->operands.command;
}

int tracing_choose_target(struct tracing *tracing, const char *exe, char **pid_operand)
{
    const struct words *operands = &tracing->invocation->operands.words;
    size_t targets = tracing_has_target(tracing->invocation);

    if (operands->count + targets > 1)
        return usage_error("unexpected argument '%s'; each of several processes goes after -p",
                           operands->items[1 - targets]);
    if (exe && operands->count + targets)
        return usage_error("--exe is in place of -p, a PID or a command; leave out one");
    if (!exe && !(operands->count + targets))
        return usage_error("no process to trace; give a PID, --exe PROGRAM or '-- COMMAND'");
    tracing->config.exe = exe;
    *pid_operand = operands->count ? operands->items[0] : NULL;
    return 0;
}

bool tracing_is_span(const char *probes)
{
    const char *colon = strchr(probes, ':'), *comma = strchr(probes, ',');

    return colon && comma > colon + 1 && comma[1] && !strchr(comma + 1, ',');
}

bool tracing_has_several(const struct tracing *tracing)
{
    return tracing->config.pid_count > 1 || tracing->config.children;
}

int tracing_init(struct tracing *tracing, const struct tracing_tool *tool,
                 const struct invocation *invocation, bool folded)
{
    const struct tracing_options *options = &invocation->tracing;

    tracing->tool = tool;
    tracing->invocation = invocation;
    tracing->config = (struct run_config){
        .children = options->children,
        .command = invocation->operands.command,
        .user = options->user,
        .duration_ns = llround(options->duration.value * NS_PER_SECOND),
        .max_overhead = options->max_overhead.value,
    };
    if (options->pids.count && invocation->operands.command)
        return usage_error("both -p and a command after -- name a target; leave out one of them");
    if (options->user && !invocation->operands.command)
        return usage_error("--user is for a command that oldtrace starts; add '-- COMMAND'");
    if (options->output && !*options->output)
        return usage_error("-o takes the name of a file, not ''");
    return format_choose(invocation, folded, &tracing->format);
}

void tracing_use_stacks(struct tracing *tracing, const struct stack_options *options)
{
    tracing->config.stack_bytes = (size_t)options->size.value;
    tracing->style = options->style;
    /* pprof has fields for the file and the line, and its reader chooses whether to show them. */
    tracing->style.lines |= tracing->format == FORMAT_PPROF;
}

static int resolve_targets(struct tracing *tracing, const struct words *names)
{
    struct run_config *config = &tracing->config;

    if (config->children && !names->count && !config->command)
        return usage_error("--children needs a parent; add -p PID or '-- COMMAND'");
    config->pids = tracing->pids = calloc(names->count + 1, sizeof(pid_t));
    if (!tracing->pids)
        return error_no_memory();
    for (size_t i = 0; i < names->count; i++) {
        pid_t *pid = &tracing->pids[config->pid_count], *same = tracing->pids;
        int err = target_resolve(names->items[i], pid);

        while (*same != *pid)
            same++;
        if (!err && same == pid) {
            config->pid_count++;
            err = messages_introduce(*pid);
        }
        if (err)
            return err;
    }
    return 0;
}

static int open_output(struct tracing *tracing)
{
    const char *path = tracing->invocation->tracing.output;
    bool document = format_is_document(tracing->format);
    bool streamed = tracing->tool->lists_events || tracing->config.interval_ns;
    int err = output_open(path && strcmp(path, "-") ? path : NULL, document || !streamed,
                          &tracing->output);

    if (err)
        return err;
    int fd = tracing->config.output_fd = output_fd(tracing->output);
    if (tracing->format == FORMAT_PPROF && fd >= 0 && isatty(fd))
        return usage_error("pprof is binary, and no use on a terminal; add -o FILE.pb.gz");
    if (document && fd >= 0 && tracing->config.interval_ns)
        return usage_error("each interval replaces the %s file, which a stream does not allow; "
                           "add -o FILE",
                           format_name(tracing->format));
    tracing->config.command_stdout_to_stderr =
        output_is_stdout(tracing->output) && tracing->format != FORMAT_TEXT;
    return 0;
}

int tracing_emit(struct tracing *tracing, uint64_t events)
{
    int err = output_add(tracing->output, &tracing->row, events);

    buffer_reset(&tracing->row);
    return err;
}

int tracing_emit_event(struct tracing *tracing)
{
    if (!output_is_full(tracing->output))
        return tracing_emit(tracing, 1);
    buffer_reset(&tracing->row);
    return -ENOBUFS;
}

uint64_t tracing_since_start(const struct tracing *tracing, uint64_t time_ns)
{
    return time_ns > tracing->start_ns ? time_ns - tracing->start_ns : 0;
}

uint64_t tracing_wall_ns(const struct tracing *tracing, uint64_t time_ns)
{
    return time_ns + tracing->wall_offset_ns;
}

/* Logs follow the wall clock when it is set or the host is suspended, so events must too. */
static void follow_wall_clock(struct tracing *tracing)
{
    uint64_t before = clock_now_ns(), wall = clock_read_ns(CLOCK_REALTIME);
    bool undisturbed = clock_now_ns() - before < 100 * NS_PER_US;

    if (undisturbed &&
        llabs((int64_t)(wall - tracing_wall_ns(tracing, before))) > (int64_t)NS_PER_MS)
        tracing->wall_offset_ns = wall - before;
}

void tracing_add_clock(struct tracing *tracing, uint64_t time_ns)
{
    time_t seconds = (time_t)(tracing_wall_ns(tracing, time_ns) / NS_PER_SECOND);
    struct tm local = {0};

    localtime_r(&seconds, &local);
    buffer_printf(&tracing->row, "%02d:%02d:%02d", local.tm_hour, local.tm_min, local.tm_sec);
}

void tracing_add_times(const struct tracing *tracing, uint64_t start_ns, uint64_t duration_ns,
                       struct buffer *out)
{
    json_uint(out, "wall_ns", tracing_wall_ns(tracing, start_ns));
    json_uint(out, "start_ns", tracing_since_start(tracing, start_ns));
    json_uint(out, "duration_ns", duration_ns);
}

void tracing_add_report(struct tracing *tracing, const struct run_status *status,
                        enum report_kind kind)
{
    static const char *const names[] = {
        [REPORT_SO_FAR] = "so_far", [REPORT_INTERVAL] = "interval", [REPORT_FINAL] = "final"};

    json_text(&tracing->row, "report", names[kind]);
    json_uint(&tracing->row, "wall_ns",
              tracing_wall_ns(tracing, status->start_ns + status->elapsed_ns));
}

struct page_header tracing_page_header(const struct tracing *tracing,
                                       const struct run_status *status, const char *title,
                                       struct buffer *notes)
{
    struct page_header header = tracing->header;

    if (status->counted)
        buffer_printf(notes, "This counts %s.\n", status->counted);
    summary_add_caveats(status, notes);
    header.title = title;
    header.notes = buffer_text(notes);
    header.quality = provenance_quality(
        &tracing->config, status, tracing->tool->samples ? "sampled" : "exact", tracing->filtered);
    header.start_wall_ns = status->start_wall_ns;
    header.elapsed_ns = status->elapsed_ns;
    return header;
}

static size_t terminal_width(const struct tracing *tracing)
{
    struct winsize size;

    if (tracing->format != FORMAT_TEXT || ioctl(output_fd(tracing->output), TIOCGWINSZ, &size))
        return 0;
    return size.ws_col ?: DEFAULT_COLUMNS;
}

int tracing_emit_profile(struct tracing *tracing, const struct run_status *status,
                         const struct profile_view *view, struct profile_legend *legend)
{
    struct buffer notes = {0};

    legend->header = tracing_page_header(tracing, status, legend->header.title, &notes);
    int err = (tracing->format == FORMAT_PPROF ? pprof_write
               : tracing->format == FORMAT_SVG ? svg_write_flames
                                               : html_write_flames)(view, legend, &tracing->row);
    legend->header.notes = NULL;
    buffer_free(&notes);
    return err ?: tracing_emit(tracing, tracing->reported ? status->events : 0);
}

static const char *describe_subject(const struct tracing *tracing, const struct run_status *status)
{
    const struct run_config *config = &tracing->config;

    if (config->exe)
        return text_format("every process that runs %s", config->exe);
    if (!status->pid)
        return "every process";
    if (config->pid_count > 1)
        return text_format("process %d and %zu more%s", status->pid, config->pid_count - 1,
                           config->children ? ", with descendants" : "");
    return text_format("process %d%s", status->pid, config->children ? " and its descendants" : "");
}

static int on_live(void *state, const struct run_status *status)
{
    struct tracing *tracing = state;
    const struct tracing_tool *tool = tracing->tool;
    bool text = tracing->format == FORMAT_TEXT;

    tracing->start_ns = status->start_ns;
    tracing->wall_offset_ns = status->start_wall_ns - status->start_ns;
    tracing->subject = describe_subject(tracing, status);
    provenance_note(&tracing->config, status, &tracing->header);
    tracing->columns = terminal_width(tracing);
    if (tracing->config.command)
        messages_introduce(status->pid);
    messages_say("");
    output_start(tracing->output);

    const char *line = tool->announcement(state, status);
    if (!text || !tool->announces_in_text)
        log_note("%s", line);
    else if (output_is_stdout(tracing->output))
        buffer_printf(&tracing->row, "%s\n", line);
    else
        dprintf(STDOUT_FILENO, "%s\n", line);
    if (text && tool->heading)
        tool->heading(state, &tracing->row);
    return tracing_emit(tracing, 0) ?: output_flush(tracing->output, 0);
}

static int on_tick(void *state, const struct run_status *status)
{
    struct tracing *tracing = state;

    follow_wall_clock(tracing);
    int err = output_flush(tracing->output, TICK_PATIENCE_MS);
    /* Rows that are still on their way to the same terminal would run into the line. */
    if (!tracing->tool->lists_events && output_is_drained(tracing->output))
        messages_show_progress(status);
    return err;
}

static void print_remarks(struct tracing *tracing, const struct run_status *status)
{
    struct buffer lines = {0};

    if (tracing->tool->remarks)
        tracing->tool->remarks(tracing, status, &lines);
    if (tracing->reported)
        summary_add_text(status, tracing->config.max_overhead, &lines);
    else
        summary_add_caveats(status, &lines);
    messages_say(buffer_text(&lines));
    buffer_free(&lines);
}

/* The last words. They count the rows that were never written, so those must be settled first. */
static int conclude(struct tracing *tracing)
{
    const struct run_status *status = &tracing->summary.status;
    struct buffer *row = &tracing->row;
    int err = 0;

    tracing->concluded = true;
    summary_add_unwritten(&tracing->summary, output_losses(tracing->output));
    if (tracing->format == FORMAT_JSON) {
        json_begin(row, "summary");
        json_text(row, "command", tracing->invocation->command->name);
        summary_add_json(status, row);
        if (tracing->tool->summarize)
            tracing->tool->summarize(tracing, status, row);
        json_end(row);
        err = tracing_emit(tracing, 0);
    }
    output_publish(tracing->output, true, 0);
    summary_add_unwritten(&tracing->summary, output_losses(tracing->output));
    print_remarks(tracing, status);
    return err;
}

static int report_final(struct tracing *tracing, const struct run_status *status)
{
    struct output *output = tracing->output;
    int err = summary_keep(&tracing->summary, status);

    if (err)
        return err;
    tracing->reported = true;
    err = tracing->tool->report(tracing, status, REPORT_FINAL);
    if (err) {
        /* Half a report must not take the place of the file. */
        tracing->concluded = true;
        return err;
    }
    output_flush(output, REPORT_PATIENCE_MS);
    /* For a slow reader we wait later, when the probes are out of the target. */
    return output_fd(output) < 0 || output_is_drained(output) ? conclude(tracing) : 0;
}

static int on_report(void *state, const struct run_status *status, enum report_kind kind)
{
    struct tracing *tracing = state;
    struct output *output = tracing->output;
    int err = 0;

    messages_wipe_progress();
    if (kind == REPORT_FINAL)
        return report_final(tracing, status);
    if (kind == REPORT_SO_FAR && format_is_document(tracing->format) && output_fd(output) >= 0)
        log_warning("a stream holds one %s report, the last; for reports on the way, use -o FILE",
                    format_name(tracing->format));
    else if (kind == REPORT_SO_FAR && output_is_full(output))
        log_warning("no report now: the reader of the output has stalled");
    else
        err = tracing->tool->report(state, status, kind);
    err = err ?: output_publish(output, false, REPORT_PATIENCE_MS);
    if (!err && kind == REPORT_SO_FAR)
        print_remarks(tracing, status);
    return err;
}

static int trace_and_drain(struct tracing *tracing)
{
    const struct run_observer observer = {tracing, on_live, on_tick, on_report};
    const struct run_status *status = &tracing->summary.status;

    messages_start(tracing->output);
    int err = tracing->tool->trace(tracing, &tracing->config, &observer);
    const char *cause = text_format("%s", error_text());
    int stall_ms = status->end_signal && status->end_signal != SIGINT ? UNATTENDED_STALL_MS : -1;

    if (tracing->reported && !tracing->concluded) {
        output_drain(tracing->output, stall_ms);
        int failed = conclude(tracing);
        err = err ?: failed;
    }
    int unwritten = output_drain(tracing->output, stall_ms);
    /* With stderr stalled as well, only the exit status can tell of the loss. */
    if (unwritten == -ETIMEDOUT && output_is_stderr(tracing->output))
        return EXIT_FAILED;
    if (err)
        return error_set(-err, "%s", cause);
    if (unwritten && unwritten != -ETIMEDOUT)
        return unwritten;
    return status->end == RUN_OVERHEAD ? EXIT_OVERHEAD : EXIT_TRACED;
}

int tracing_run(struct tracing *tracing, char *pid_operand)
{
    const struct words operand = {&pid_operand, 1};
    int status =
        resolve_targets(tracing, pid_operand ? &operand : &tracing->invocation->tracing.pids);

    status = status ?: open_output(tracing) ?: trace_and_drain(tracing);
    messages_stop();
    output_close(tracing->output);
    buffer_free(&tracing->row);
    summary_free(&tracing->summary);
    free(tracing->pids);
    return status;
}
