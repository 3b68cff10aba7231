#include "tools/cli/latency.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/report/json.h"

enum {
    OCTAVES = 64,
    BAR_WIDTH = 40,
};

/* Octave n holds the values from 2^n up to 2^(n+1), and octave 0 holds 0 too. */
struct octaves {
    uint64_t counts[OCTAVES], tallest;
    unsigned first, end;
};

static struct octaves octaves_of(const struct histogram *histogram)
{
    struct octaves octaves = {0};

    for (unsigned bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        if (!histogram->buckets[bucket])
            continue;
        unsigned octave = 63 - __builtin_clzll(bucket_floor(bucket) | 1);
        if (!octaves.end)
            octaves.first = octave;
        octaves.end = octave + 1;
        octaves.counts[octave] += histogram->buckets[bucket];
        if (octaves.counts[octave] > octaves.tallest)
            octaves.tallest = octaves.counts[octave];
    }
    return octaves;
}

static uint64_t octave_floor(unsigned octave)
{
    return octave >= OCTAVES ? UINT64_MAX : (1ULL << octave) & ~1ULL;
}

struct duration_text {
    char text[32];
};

static struct duration_text spell(uint64_t ns)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    struct duration_text result;
    double value = (double)ns;
    size_t unit = 0;

    for (; value >= 999.5 && unit < 3; unit++)
        value /= 1000;
    int decimals = !unit || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    snprintf(result.text, sizeof(result.text), "%.*f %s", decimals, value, units[unit]);
    return result;
}

void latency_add_duration(uint64_t ns, struct buffer *out)
{
    buffer_printf(out, "%s", spell(ns).text);
}

void latency_add_percentiles(const struct histogram *histogram, struct buffer *out)
{
    buffer_printf(out, "p50 %s, p99 %s, max %s", spell(histogram_percentile(histogram, 50)).text,
                  spell(histogram_percentile(histogram, 99)).text, spell(histogram->max).text);
}

void latency_add_chart(const char *name, const struct histogram *histogram, struct buffer *out)
{
    static const char BAR[BAR_WIDTH + 1] = "****************************************";
    const struct octaves octaves = octaves_of(histogram);

    buffer_printf(out, "\n%s: %" PRIu64 " call%s, ", name, histogram->count,
                  histogram->count == 1 ? "" : "s");
    latency_add_percentiles(histogram, out);
    buffer_add_text(out, "\n");
    for (unsigned octave = octaves.first; octave < octaves.end; octave++) {
        uint64_t count = octaves.counts[octave];
        /* Rounding up keeps the rare slow call visible. */
        int length = (int)((count * BAR_WIDTH + octaves.tallest - 1) / octaves.tallest);

        buffer_printf(out, "  %8s - %-8s %8" PRIu64 " |%-*.*s|\n", spell(octave_floor(octave)).text,
                      spell(octave_floor(octave + 1)).text, count, BAR_WIDTH, length, BAR);
    }
}

void latency_add_json_percentiles(const struct histogram *histogram, struct buffer *out)
{
    json_uint(out, "p50_ns", histogram_percentile(histogram, 50));
    json_uint(out, "p99_ns", histogram_percentile(histogram, 99));
    json_uint(out, "max_ns", histogram->max);
}

void latency_add_json_histogram(const struct histogram *histogram, struct buffer *out)
{
    const struct octaves octaves = octaves_of(histogram);

    json_open_array(out, "histogram");
    for (unsigned octave = octaves.first; octave < octaves.end; octave++) {
        if (!octaves.counts[octave])
            continue;
        json_open_object(out, NULL);
        json_uint(out, "from_ns", octave_floor(octave));
        json_uint(out, "to_ns", octave_floor(octave + 1));
        json_uint(out, "count", octaves.counts[octave]);
        json_close_object(out);
    }
    json_close_array(out);
}
