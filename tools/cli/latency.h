/* Durations and their histograms, as text and as JSON. */
#pragma once

#include "compat/util/buffer.h"
#include "core/report/histogram.h"

/* In the unit that suits it: "850 ns", "1.25 ms". */
void latency_add_duration(uint64_t ns, struct buffer *out);
/* "p50 1.25 ms, p99 3.10 ms, max 4.00 ms" */
void latency_add_percentiles(const struct histogram *histogram, struct buffer *out);
/* A title with the percentiles, then a bar for each power of two. */
void latency_add_chart(const char *name, const struct histogram *histogram, struct buffer *out);

void latency_add_json_percentiles(const struct histogram *histogram, struct buffer *out);
void latency_add_json_histogram(const struct histogram *histogram, struct buffer *out);
