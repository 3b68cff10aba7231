/* The account that closes a run: what was seen, what was lost, and what it cost. */
#pragma once

#include "compat/util/buffer.h"
#include "core/report/output.h"
#include "core/run/run.h"

/* A run's last status, which outlives the run and also counts what could not be written. */
struct summary {
    struct run_status status;
    struct run_loss *losses;
    struct output_losses unwritten;
};

int summary_keep(struct summary *summary, const struct run_status *status);
/* losses is the total so far, so this can be repeated. */
void summary_add_unwritten(struct summary *summary, struct output_losses losses);
void summary_free(struct summary *summary);

/* A line for each reason why the results are not whole or not exact. */
void summary_add_caveats(const struct run_status *status, struct buffer *out);
/* The caveats, the cost and how the run ended. */
void summary_add_text(const struct run_status *status, double max_overhead, struct buffer *out);
void summary_add_json(const struct run_status *status, struct buffer *out);
