#include "core/report/histogram.h"

#include <math.h>

void histogram_add(struct histogram *histogram, uint64_t value)
{
    histogram_add_bucket(histogram, bucket_of(value), 1, value);
}

void histogram_add_bucket(struct histogram *histogram, unsigned bucket, uint64_t count,
                          uint64_t max)
{
    if (!count || bucket >= BUCKET_COUNT)
        return;
    /* BPF has no atomic maximum, so the one that it reports may lag behind its count. */
    if (max < bucket_floor(bucket))
        max = bucket_floor(bucket);
    histogram->buckets[bucket] += count;
    histogram->count += count;
    if (max > histogram->max)
        histogram->max = max;
}

uint64_t histogram_percentile(const struct histogram *histogram, double percent)
{
    uint64_t rank = fmax(1, ceil(percent * histogram->count / 100));
    uint64_t seen = 0;

    if (rank >= histogram->count)
        return histogram->max;
    for (unsigned bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        seen += histogram->buckets[bucket];
        if (seen < rank)
            continue;
        uint64_t least = bucket_floor(bucket);
        uint64_t middle = least + (bucket_floor(bucket + 1) - least) / 2;
        return middle < histogram->max ? middle : histogram->max;
    }
    return histogram->max;
}
