#include "tools/cli/summary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "compat/util/clock.h"
#include "compat/util/text.h"
#include "core/report/json.h"

enum {
    OWN_LOSSES = 2,
};

static const char *keep_text(const char *text)
{
    return text ? text_intern(text, strlen(text)) : NULL;
}

int summary_keep(struct summary *summary, const struct run_status *status)
{
    size_t count = 0;

    summary->losses = calloc(status->loss_count + OWN_LOSSES, sizeof(*summary->losses));
    if (!summary->losses)
        return error_no_memory();
    for (const struct run_loss *loss = status->losses; count < status->loss_count; loss++)
        summary->losses[count++] =
            (struct run_loss){keep_text(loss->key), keep_text(loss->text), loss->count};

    summary->status = *status;
    summary->status.losses = summary->losses;
    summary->status.loss_count = count + OWN_LOSSES;
    summary->status.language = keep_text(status->language);
    summary->status.estimate = keep_text(status->estimate);
    summary->status.silence = keep_text(status->silence);
    summary_add_unwritten(summary, (struct output_losses){0});
    return 0;
}

void summary_add_unwritten(struct summary *summary, struct output_losses losses)
{
    struct run_status *status = &summary->status;
    struct run_loss *own = &summary->losses[status->loss_count - OWN_LOSSES];
    const char *rows_text =
        text_format("%s not written, because the reader stalled or left, or there was no room",
                    losses.rows == 1 ? "row was" : "rows were");
    const char *events_text =
        text_format("%s lost that way", losses.events == 1 ? "event was" : "events were");
    uint64_t more = losses.events - summary->unwritten.events;

    summary->unwritten = losses;
    own[0] = (struct run_loss){"unwritten_rows", rows_text, losses.rows};
    own[1] = (struct run_loss){"unwritten_events", events_text, losses.events};
    /* An estimate's rows hold scaled numbers, which cannot be taken from a count of samples. */
    if (!status->estimate) {
        status->events -= more < status->events ? more : status->events;
        status->lost_events += more;
    }
}

void summary_free(struct summary *summary)
{
    free(summary->losses);
    *summary = (struct summary){0};
}

void summary_add_caveats(const struct run_status *status, struct buffer *out)
{
    if (status->estimate)
        buffer_printf(out, "The numbers are estimated: %s.\n", status->estimate);
    for (size_t i = 0; i < status->loss_count; i++)
        if (status->losses[i].count)
            buffer_printf(out, "warning: %" PRIu64 " %s\n", status->losses[i].count,
                          status->losses[i].text);
    if (status->silence)
        buffer_printf(out, "No events: %s\n", status->silence);
}

static void add_ending(const struct run_status *status, double max_overhead, struct buffer *out)
{
    int result = status->command_status;

    if (status->end == RUN_OVERHEAD && max_overhead <= 0)
        buffer_printf(
            out,
            "Stopped: the probes cost the target about %.1f%% of its time, and more than "
            "half for five seconds; trace less, or lift the limit with --max-overhead 100.\n",
            status->stopping_percent);
    else if (status->end == RUN_OVERHEAD)
        buffer_printf(out,
                      "Stopped: the probes cost the target about %.1f%% of its time, more than "
                      "--max-overhead %g; trace less, or allow more.\n",
                      status->stopping_percent, max_overhead);
    if (status->command_ended && WIFSIGNALED(result))
        buffer_printf(out, "The command was killed by signal %d (%s).\n", WTERMSIG(result),
                      strsignal(WTERMSIG(result)));
    else if (status->command_ended)
        buffer_printf(out, "The command exited with status %d.\n", WEXITSTATUS(result));
    else if (status->end == RUN_TARGET_EXIT)
        buffer_printf(out, "The target has exited.\n");
}

void summary_add_text(const struct run_status *status, double max_overhead, struct buffer *out)
{
    summary_add_caveats(status, out);
    buffer_printf(out, "%" PRIu64 " event%s in %.2f s", status->events,
                  status->events == 1 ? "" : "s", (double)status->elapsed_ns / NS_PER_SECOND);
    if (status->process_count > 1)
        buffer_printf(out, " from %zu processes", status->process_count);
    if (status->lost_events)
        buffer_printf(out, ", and %" PRIu64 " lost", status->lost_events);
    buffer_printf(out, "; %s %.2f%% (%" PRIu64 " hit%s).\n",
                  status->overhead_is_least ? "overhead at least" : "probe overhead about",
                  status->overhead_percent, status->probe_hits, status->probe_hits == 1 ? "" : "s");
    add_ending(status, max_overhead, out);
}

void summary_add_json(const struct run_status *status, struct buffer *out)
{
    static const char *const ends[] = {
        [RUN_SIGNAL] = "signal",           [RUN_DURATION] = "duration",
        [RUN_TARGET_EXIT] = "target_exit", [RUN_OUTPUT_CLOSED] = "output_closed",
        [RUN_OVERHEAD] = "overhead",       [RUN_FAILED] = "failed",
    };

    json_uint(out, "pid", status->pid);
    json_uint(out, "processes", status->process_count);
    json_text(out, "language", status->language);
    json_uint(out, "wall_ns", status->start_wall_ns);
    json_uint(out, "elapsed_ns", status->elapsed_ns);
    json_text(out, "end", ends[status->end]);
    json_uint(out, "events", status->events);
    json_uint(out, "lost_events", status->lost_events);
    json_open_object(out, "losses");
    for (size_t i = 0; i < status->loss_count; i++)
        json_uint(out, status->losses[i].key, status->losses[i].count);
    json_close_object(out);
    json_uint(out, "probe_hits", status->probe_hits);
    json_number(out, "overhead_percent", status->overhead_percent);
    json_text(out, "estimate", status->estimate);
    json_text(out, "silence", status->silence);
    if (status->command_ended && WIFSIGNALED(status->command_status))
        json_uint(out, "exit_signal", WTERMSIG(status->command_status));
    else if (status->command_ended)
        json_uint(out, "exit_status", WEXITSTATUS(status->command_status));
}
