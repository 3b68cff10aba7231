/* Latencies in the buckets of bpfobj/bucket.h. A zeroed histogram is empty. */
#pragma once

#include <stdint.h>

#include "bpfobj/bucket.h"

struct histogram {
    uint64_t count, max;
    uint64_t buckets[BUCKET_COUNT];
};

void histogram_add(struct histogram *histogram, uint64_t value);
/* For buckets that BPF counted. max is the greatest value that went into the bucket. */
void histogram_add_bucket(struct histogram *histogram, unsigned bucket, uint64_t count,
                          uint64_t max);
/* Within half a bucket (3.2%) of the true value, and never above the maximum. */
uint64_t histogram_percentile(const struct histogram *histogram, double percent);
