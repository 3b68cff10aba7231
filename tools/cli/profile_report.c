#include "tools/cli/profile_report.h"

#include <stdlib.h>

#include "compat/util/clock.h"
#include "core/report/json.h"

int profile_report_set_filter(struct profile_report *report, const struct profile_rules *rules)
{
    int err = profile_filter_new(rules, &report->filter);

    report->tracing.filtered =
        rules->min_share >= 0 || rules->include_count || rules->exclude_count;
    return err == -EINVAL ? EXIT_USAGE : err;
}

static void add_row(struct profile_report *report, const struct profile_row *row,
                    const struct run_status *status, enum report_kind kind)
{
    struct tracing *tracing = &report->tracing;

    if (tracing->format == FORMAT_TEXT) {
        report->add_text(report, row);
    } else if (tracing->format == FORMAT_JSON) {
        json_begin(&tracing->row, tracing->invocation->command->name);
        report->add_json(report, row);
        tracing_add_report(tracing, status, kind);
        json_end(&tracing->row);
    } else {
        profile_row_fold(row, report->value, &tracing->row);
        buffer_add_text(&tracing->row, "\n");
    }
}

static int emit_rows(struct profile_report *report, const struct profile_view *view,
                     const struct run_status *status, enum report_kind kind)
{
    struct tracing *tracing = &report->tracing;
    bool stalled = kind == REPORT_INTERVAL && output_is_full(tracing->output);
    bool as_table = tracing->format == FORMAT_TEXT && report->add_table;
    uint64_t table_events = 0;
    int err = 0;

    if (!stalled && (kind != REPORT_FINAL || tracing->config.interval_ns))
        log_note("%s at %.1f s: %zu stack%s", kind == REPORT_SO_FAR ? "So far" : "Interval",
                 (double)status->elapsed_ns / NS_PER_SECOND, view->count,
                 view->count == 1 ? "" : "s");
    for (size_t i = 0; !err && i < view->count; i++) {
        const struct profile_row *row = view->rows[i];
        uint64_t events = kind == REPORT_SO_FAR ? 0 : profile_row_value(row, PROFILE_COUNT);

        if (stalled) {
            output_drop(tracing->output, events);
        } else if (as_table) {
            table_events += events;
        } else {
            add_row(report, row, status, kind);
            err = tracing_emit(tracing, events);
        }
    }
    if (as_table && !stalled)
        err = report->add_table(report, view) ?: tracing_emit(tracing, table_events);
    return err;
}

int profile_report_emit(struct profile_report *report, const struct run_status *status,
                        enum report_kind kind, struct profile_legend *legend)
{
    struct profile_view view;
    int err = profile_select(&report->profile, report->filter, report->value, &view);

    if (err)
        return err;
    report->filtered_out |= !view.count && table_count(&report->profile.rows);
    legend->shown = report->value;
    if (format_is_document(report->tracing.format)) {
        /* The document takes the place of the last one, so it goes on from that one's totals. */
        err = tracing_emit_profile(&report->tracing, status, &view, legend);
    } else {
        err = emit_rows(report, &view, status, kind);
        if (kind == REPORT_INTERVAL)
            profile_clear(&report->profile);
    }
    free(view.rows);
    return err;
}

void profile_report_remarks(void *state, const struct run_status *status, struct buffer *out)
{
    struct profile_report *report = state;

    (void)status;
    if (report->filtered_out)
        buffer_add_text(out, "warning: the filters left no stack; loosen --min-share, --include or "
                             "--exclude\n");
    report->filtered_out = false;
}

void profile_report_free(struct profile_report *report)
{
    profile_filter_free(report->filter);
    profile_clear(&report->profile);
}
