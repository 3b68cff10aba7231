/* Where a report comes from, and how far its numbers can be trusted. */
#pragma once

#include "core/report/page.h"
#include "core/run/run.h"

/* Fills in the program, the host and the commands. Call it once tracing is live. */
void provenance_note(const struct run_config *config, const struct run_status *status,
                     struct page_header *header);
/* kind is "exact" or "sampled": what the numbers are if nothing else is to be said of them. */
const char *provenance_quality(const struct run_config *config, const struct run_status *status,
                               const char *kind, bool filtered);
