/* Which rows of a profile to keep: by the share of their root, then by patterns. */
#include "core/report/profile.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct pattern {
    const char *source;
    pcre2_code *code;
};

struct profile_filter {
    double min_share;
    pcre2_match_data *match;
    struct buffer line;
    size_t include_count, count;
    struct pattern patterns[]; /* the includes, then the excludes */
};

static int pattern_error(const struct pattern *pattern, int code, const char *remedy)
{
    PCRE2_UCHAR reason[256];

    pcre2_get_error_message(code, reason, sizeof(reason));
    return error_set(EINVAL, "bad regular expression '%s': %s; %s", pattern->source, reason,
                     remedy);
}

int profile_filter_new(const struct profile_rules *rules, struct profile_filter **result)
{
    size_t count = rules->include_count + rules->exclude_count;
    struct profile_filter *filter = calloc(1, sizeof(*filter) + count * sizeof(struct pattern));

    if (!filter)
        return error_no_memory();
    filter->min_share = rules->min_share;
    filter->include_count = rules->include_count;
    filter->match = pcre2_match_data_create(1, NULL);
    int err = filter->match ? 0 : error_no_memory();

    for (size_t i = 0; !err && i < count; i++) {
        struct pattern *pattern = &filter->patterns[filter->count++];
        PCRE2_SIZE offset;
        int code;

        pattern->source = i < rules->include_count ? rules->includes[i]
                                                   : rules->excludes[i - rules->include_count];
        pattern->code = pcre2_compile((PCRE2_SPTR)pattern->source, PCRE2_ZERO_TERMINATED,
                                      PCRE2_UTF | PCRE2_UCP, &code, &offset, NULL);
        if (!pattern->code)
            err = pattern_error(pattern, code, "put \\ before a character that is meant literally");
    }
    if (err)
        profile_filter_free(filter);
    else
        *result = filter;
    return err;
}

void profile_filter_free(struct profile_filter *filter)
{
    if (!filter)
        return;
    for (size_t i = 0; i < filter->count; i++)
        pcre2_code_free(filter->patterns[i].code);
    pcre2_match_data_free(filter->match);
    buffer_free(&filter->line);
    free(filter);
}

/* 1 if one of these patterns matches the line, 0 if none does, or a negative errno. */
static int any_matches(struct profile_filter *filter, size_t first, size_t end)
{
    const char *line = buffer_text(&filter->line);
    /* The second try leaves out the value, so that $ also stands for the end of the stack. */
    const size_t lengths[] = {filter->line.size, strrchr(line, ' ') - line};

    for (size_t i = first; i < end; i++) {
        for (size_t try = 0; try < 2; try++) {
            int found = pcre2_match(filter->patterns[i].code, (PCRE2_SPTR)line, lengths[try], 0, 0,
                                    filter->match, NULL);

            if (found >= 0)
                return 1;
            if (found != PCRE2_ERROR_NOMATCH)
                return pattern_error(&filter->patterns[i], found, "make it simpler");
        }
    }
    return 0;
}

static int passes_patterns(struct profile_filter *filter, const struct profile_row *row,
                           enum profile_value value)
{
    if (!filter->count)
        return 1;
    buffer_reset(&filter->line);
    profile_row_fold(row, value, &filter->line);
    if (filter->line.failed)
        return error_no_memory();

    int excluded = any_matches(filter, filter->include_count, filter->count);
    if (excluded)
        return excluded < 0 ? excluded : 0;
    return filter->include_count ? any_matches(filter, 0, filter->include_count) : 1;
}

static int keep_large_roots(double min_share, enum profile_value value, struct profile_view *view)
{
    struct table sums = {0};
    double total = 0;
    size_t kept = 0;

    for (size_t i = 0; i < view->count; i++) {
        const struct profile_row *row = view->rows[i];
        double *sum = table_put(&sums, &row->root, sizeof(row->root), sizeof(*sum));

        if (!sum) {
            table_clear(&sums);
            return error_no_memory();
        }
        *sum += row->values[value];
        total += row->values[value];
    }
    for (size_t i = 0; i < view->count; i++) {
        const struct profile_row *row = view->rows[i];
        const double *sum = table_get(&sums, &row->root, sizeof(row->root));

        if (*sum * 100 > min_share * total)
            view->rows[kept++] = row;
    }
    view->count = kept;
    table_clear(&sums);
    return 0;
}

int profile_filter_apply(struct profile_filter *filter, enum profile_value value,
                         struct profile_view *view)
{
    int err = filter->min_share >= 0 ? keep_large_roots(filter->min_share, value, view) : 0;
    size_t kept = 0;

    if (err)
        return err;
    for (size_t i = 0; i < view->count; i++) {
        int passes = passes_patterns(filter, view->rows[i], value);

        if (passes < 0)
            return passes;
        if (passes)
            view->rows[kept++] = view->rows[i];
    }
    view->count = kept;
    return 0;
}
