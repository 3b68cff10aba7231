/* Keeps a run's status up to date from BPF's counters. */
#pragma once

#include "core/run/tracer_internal.h"

/* Only at the end can an event that is missing be told from one that is on its way. */
void status_refresh(struct tracer *tracer, bool final);
/* Returns the percentage since the last call. */
double status_refresh_overhead(struct tracer *tracer);
/* Takes in what only the probes themselves know, before they are removed. */
void status_conclude(struct tracer *tracer);
