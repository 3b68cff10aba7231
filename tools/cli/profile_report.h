/* What the subcommands that add up stacks share: their filters, and the course of a report. */
#pragma once

#include "tools/cli/tracing.h"

/* The subcommand's state begins with this. */
struct profile_report {
    struct tracing tracing;
    struct profile profile;
    enum profile_value value; /* that is shown, and sorted by */
    struct profile_filter *filter;
    bool filtered_out; /* the filters left nothing of some report */

    /* Each adds to tracing.row: the text of a whole report, or of one row; or one row's fields. */
    int (*add_table)(void *state, const struct profile_view *view);
    void (*add_text)(void *state, const struct profile_row *row);
    void (*add_json)(void *state, const struct profile_row *row);
};

/* Returns 0, EXIT_USAGE or a negative errno. */
int profile_report_set_filter(struct profile_report *report, const struct profile_rules *rules);
/* legend is as for tracing_emit_profile(). */
int profile_report_emit(struct profile_report *report, const struct run_status *status,
                        enum report_kind kind, struct profile_legend *legend);
/* For struct tracing_tool. */
void profile_report_remarks(void *state, const struct run_status *status, struct buffer *out);
void profile_report_free(struct profile_report *report);
