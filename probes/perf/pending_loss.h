/* The kernel reports what a full ring dropped only with the next record, which may never come. */
#pragma once

#include "probes/perf/rings.h"

/* Has a record written to the ring, which is empty. The record decodes as EVENT_OTHER. */
int pending_loss_flush(struct cpu_ring *each);
