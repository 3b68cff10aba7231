#include <math.h>

#include "core/report/histogram.h"
#include "tests/unit/suite.h"
#include "tools/cli/latency.h"

enum {
    VALUES = 1000,
};

static int compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

START_TEST(buckets_tile_all_values)
{
    for (unsigned bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        ck_assert_uint_eq(bucket_of(bucket_floor(bucket)), bucket);
        ck_assert_uint_eq(bucket_of(bucket_floor(bucket + 1) - 1), bucket);
    }
    ck_assert_uint_eq(bucket_of(UINT64_MAX), BUCKET_COUNT - 1);
}

START_TEST(percentiles_are_near_those_of_the_sorted_values)
{
    for (unsigned round = 0; round < 50; round++) {
        struct histogram histogram = {0};
        uint64_t values[VALUES];
        unsigned seed = round;

        for (int i = 0; i < VALUES; i++) {
            values[i] = ((uint64_t)rand_r(&seed) << 20) >> rand_r(&seed) % 50;
            histogram_add(&histogram, values[i]);
        }
        qsort(values, VALUES, sizeof(*values), compare);
        for (int percent = 1; percent <= 100; percent++) {
            uint64_t exact = values[percent * VALUES / 100 - 1];
            double error = (double)histogram_percentile(&histogram, percent) - (double)exact;

            ck_assert_double_le(fabs(error), 0.032 * (double)exact);
        }
        ck_assert_uint_eq(histogram_percentile(&histogram, 100), values[VALUES - 1]);
    }
}

START_TEST(few_values_and_bad_buckets)
{
    struct histogram histogram = {0};

    ck_assert_uint_eq(histogram_percentile(&histogram, 50), 0);
    histogram_add_bucket(&histogram, BUCKET_COUNT, 1, 5);
    histogram_add_bucket(&histogram, 3, 0, 5);
    ck_assert(!histogram.count && !histogram.max);
    histogram_add(&histogram, 123456);
    ck_assert_uint_eq(histogram_percentile(&histogram, 50), 123456);
    histogram_add_bucket(&histogram, bucket_of(1 << 20), 2, 0);
    ck_assert_uint_eq(histogram.max, 1 << 20);
}

START_TEST(charts_have_a_row_for_each_power_of_two)
{
    struct histogram histogram = {0};
    struct buffer out = {0};

    histogram_add_bucket(&histogram, bucket_of(600), 999, 600);
    histogram_add(&histogram, 3000);
    latency_add_chart("f", &histogram, &out);
    ck_assert_str_eq(buffer_text(&out),
                     "\nf: 1000 calls, p50 592 ns, p99 592 ns, max 3.00 us\n"
                     "    512 ns - 1.02 us       999 |****************************************|\n"
                     "   1.02 us - 2.05 us         0 |                                        |\n"
                     "   2.05 us - 4.10 us         1 |*                                       |\n");
    buffer_reset(&out);
    latency_add_json_histogram(&histogram, &out);
    ck_assert_str_eq(buffer_text(&out),
                     "\"histogram\":[{\"from_ns\":512,\"to_ns\":1024,\"count\":999},"
                     "{\"from_ns\":2048,\"to_ns\":4096,\"count\":1}]");
    buffer_free(&out);
}

START_TEST(durations_have_three_digits)
{
    static const uint64_t values[] = {0, 999, 1000, 9996, 999600, 12345678, 7200000000000};
    struct buffer out = {0};

    for (size_t i = 0; i < sizeof(values) / sizeof(*values); i++) {
        latency_add_duration(values[i], &out);
        buffer_add_text(&out, "|");
    }
    ck_assert_str_eq(buffer_text(&out), "0 ns|999 ns|1.00 us|10.0 us|1.00 ms|12.3 ms|7200 s|");
    buffer_free(&out);
}

SUITE_MAIN("histogram", buckets_tile_all_values, percentiles_are_near_those_of_the_sorted_values,
           few_values_and_bad_buckets, charts_have_a_row_for_each_power_of_two,
           durations_have_three_digits)
