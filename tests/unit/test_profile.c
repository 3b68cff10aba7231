#include <zlib.h>

#include "compat/util/text.h"
#include "core/report/html.h"
#include "core/report/pprof.h"
#include "tests/unit/suite.h"

static struct profile profile;

static const struct profile_legend LEGEND = {
    .header = {.title = "title", .notes = "one\ntwo\n"},
    .types = {"alloc_objects", "alloc_space"},
    .units = {"count", "bytes"},
};

static void add(const char *root, const char *outer, const char *inner, double count, double bytes)
{
    static struct frames frames;

    frames.depth = 0;
    frames_add(&frames, text_format("%s", inner));
    frames_add(&frames, text_format("%s", outer));

    const struct profile_row row = {text_format("%s", root), .frames = frames.labels, .depth = 2,
                                    .values = {count, bytes}, .variances = {count * count}};
    ck_assert_ptr_nonnull(profile_add(&profile, &row));
}

static void add_examples(void)
{
    add("A", "main", "f1", 60, 1);
    add("B", "main", "g", 10, 300);
    add("A", "main", "h", 30, 2);
}

static struct profile_view select_all(void)
{
    struct profile_view view;

    ck_assert_int_eq(profile_select(&profile, NULL, PROFILE_COUNT, &view), 0);
    return view;
}

static void expect(struct profile_rules rules, enum profile_value value, const char *lines)
{
    struct profile_filter *filter;
    struct profile_view view;
    struct buffer out = {0};

    ck_assert_int_eq(profile_filter_new(&rules, &filter), 0);
    ck_assert_int_eq(profile_select(&profile, filter, value, &view), 0);
    for (size_t i = 0; i < view.count; i++) {
        profile_row_fold(view.rows[i], value, &out);
        buffer_add_text(&out, "|");
    }
    ck_assert_str_eq(buffer_text(&out), lines);
    buffer_free(&out);
    free(view.rows);
    profile_filter_free(filter);
}

#define INCLUDE(pattern) .includes = (char *[]){pattern}, .include_count = 1
#define EXCLUDE(pattern) .excludes = (char *[]){pattern}, .exclude_count = 1

START_TEST(equal_stacks_are_summed_before_rounding)
{
    for (int i = 0; i < 10; i++)
        add("A", "main", "a;b", 0.4, 1);
    add("A", "main", "c", 1, 20);
    expect((struct profile_rules){.min_share = -1}, PROFILE_COUNT, "A;main;c 1|A;main;a:b 4|");
    expect((struct profile_rules){.min_share = -1}, PROFILE_WEIGHT, "A;main;a:b 10|A;main;c 20|");
}

START_TEST(variances_add_up_to_the_error)
{
    add("A", "main", "f", 300, 1);
    add("A", "main", "f", 400, 1);
    struct profile_view view = select_all();
    ck_assert_uint_eq(profile_row_error(view.rows[0], PROFILE_COUNT), 980);
    ck_assert_uint_eq(profile_row_error(view.rows[0], PROFILE_WEIGHT), 0);
    free(view.rows);
}

static void expect_shown(struct frame_style style, const char *lines)
{
    static const struct stack stack = {
        .depth = 4,
        .frames = {{.kind = FRAME_NATIVE, .name = "flock"},
                   {.kind = FRAME_SCRIPT, .name = "Cart.total", .file = "a;b.py", .line = 48},
                   {.kind = FRAME_INTERPRETER, .name = "eval"},
                   {.kind = FRAME_MANAGED, .name = "main.run", .file = "main.go", .line = 7}}};
    static struct frames frames;
    struct buffer out = {0};

    frames.depth = 0;
    frames_add_stack(&frames, &stack, style);
    labels_add_text(frames.labels, frames.depth, &out);
    ck_assert_str_eq(buffer_text(&out), lines);
    buffer_free(&out);
}

START_TEST(a_frame_is_shown_by_its_kind)
{
    expect_shown((struct frame_style){0}, "    flock\n    Cart.total (a:b.py)\n    main.run\n");
    expect_shown((struct frame_style){.lines = true, .native = true},
                 "    flock\n    Cart.total (a:b.py:48)\n    eval\n    main.run (main.go:7)\n");
}

START_TEST(a_root_must_be_above_its_share_of_the_value)
{
    add_examples();
    expect((struct profile_rules){.min_share = 10}, PROFILE_COUNT, "A;main;h 30|A;main;f1 60|");
    expect((struct profile_rules){.min_share = 10}, PROFILE_WEIGHT, "B;main;g 300|");
    expect((struct profile_rules){.min_share = 10, INCLUDE("^B")}, PROFILE_COUNT, "");
    expect((struct profile_rules){.min_share = 9.9, INCLUDE("^B")}, PROFILE_COUNT, "B;main;g 10|");
}

START_TEST(patterns_are_perl_style_and_exclusion_wins)
{
    add_examples();
    expect((struct profile_rules){INCLUDE("(?i)F\\d")}, PROFILE_COUNT, "A;main;f1 60|");
    expect((struct profile_rules){INCLUDE("^A"), EXCLUDE("f1")}, PROFILE_COUNT, "A;main;h 30|");
    expect((struct profile_rules){INCLUDE("h 30$")}, PROFILE_COUNT, "A;main;h 30|");
}

START_TEST(a_bad_pattern_is_named)
{
    struct profile_filter *filter;

    ck_assert_int_eq(profile_filter_new(&(struct profile_rules){EXCLUDE("a(")}, &filter), -EINVAL);
    ck_assert_ptr_nonnull(strstr(error_text(), "'a('"));
}

START_TEST(two_full_stacks_fit_with_their_marks)
{
    static struct stack stack;
    static struct frames frames;

    while (stack_push_name(&stack, FRAME_NATIVE, "f"))
        continue;
    frames_add_stack(&frames, &stack, (struct frame_style){0});
    frames_add_stack(&frames, NULL, (struct frame_style){0});
    frames_add_stack(&frames, &stack, (struct frame_style){0});
    ck_assert_uint_eq(frames.depth, 2 * STACK_MAX_FRAMES + 2);
    ck_assert_str_eq(frames.labels[frames.depth - 1]->text, "[truncated]");
}

START_TEST(a_page_holds_each_path_once_and_no_markup)
{
    struct buffer out = {0};

    add("A", "main", "z", 1, 2);
    add("A", "main", "</script><!--&", 3, 4);
    struct profile_view view = select_all();
    ck_assert_int_eq(html_write_flames(&view, &LEGEND, &out), 0);
    ck_assert_ptr_nonnull(strstr(
        buffer_text(&out), "\"stacks\":[0,3,0,1,2,3,4,6,0,2,1,3,1,2,2,0],\"names\":[\"A\",\"main\","
                           "\"\\u003c/script\\u003e\\u003c!--\\u0026\",\"z\"]"));
    buffer_free(&out);
    free(view.rows);
}

struct reader {
    const uint8_t *at, *end;
};

static uint64_t read_varint(struct reader *reader)
{
    uint64_t value = 0;

    for (int shift = 0;; shift += 7) {
        ck_assert(reader->at < reader->end && shift < 64);
        value |= (uint64_t)(*reader->at & 0x7f) << shift;
        if (*reader->at++ < 0x80)
            return value;
    }
}

/* Finds the index-th field of a number in a protocol buffer. It yields its value or its length. */
static uint64_t field(struct reader reader, unsigned number, size_t index, struct reader *inside)
{
    for (;;) {
        uint64_t tag = read_varint(&reader), value = read_varint(&reader);
        const uint8_t *start = reader.at;

        reader.at += tag & 7 ? value : 0;
        if (tag >> 3 != number || index--)
            continue;
        if (inside)
            *inside = (struct reader){start, reader.at};
        return value;
    }
}

/* Follows a location to its function, and that to its name. */
static const char *location_name(struct reader file, uint64_t id)
{
    struct reader part;
    size_t index = 0;

    do
        field(file, 4, index++, &part);
    while (field(part, 1, 0, NULL) != id);
    field(part, 4, 0, &part);
    id = field(part, 1, 0, NULL);
    index = 0;
    do
        field(file, 5, index++, &part);
    while (field(part, 1, 0, NULL) != id);
    size_t length = field(file, 6, field(part, 2, 0, NULL), &part);
    return text_intern((const char *)part.at, length);
}

START_TEST(pprof_decodes_to_the_rows)
{
    static uint8_t plain[1 << 16];
    struct buffer out = {0};

    for (int i = 1; i <= 200; i++)
        add("root", text_format("outer%d", i % 7), text_format("inner%d", i), i, 1e10 * i);
    struct profile_view view = select_all();
    ck_assert_int_eq(pprof_write(&view, &LEGEND, &out), 0);

    z_stream stream = {(Bytef *)out.bytes, out.size, .next_out = plain, .avail_out = sizeof(plain)};
    ck_assert_int_eq(inflateInit2(&stream, 16 + MAX_WBITS), Z_OK);
    ck_assert_int_eq(inflate(&stream, Z_FINISH), Z_STREAM_END);
    struct reader file = {plain, stream.next_out}, sample;
    ck_assert_uint_eq(field(file, 6, 0, NULL), 0);
    for (size_t i = 0; i < view.count; i += 33) {
        field(file, 2, i, &sample);
        ck_assert_uint_eq(field(sample, 2, 0, NULL), i + 1);
        ck_assert_uint_eq(field(sample, 2, 1, NULL), 10000000000 * (i + 1));
        for (size_t frame = 0; frame < 2; frame++)
            ck_assert_str_eq(location_name(file, field(sample, 1, frame, NULL)),
                             view.rows[i]->frames[frame]->text);
    }
    inflateEnd(&stream);
    buffer_free(&out);
    free(view.rows);
}

SUITE_MAIN("profile", equal_stacks_are_summed_before_rounding, variances_add_up_to_the_error,
           a_frame_is_shown_by_its_kind, a_root_must_be_above_its_share_of_the_value,
           patterns_are_perl_style_and_exclusion_wins, a_bad_pattern_is_named,
           two_full_stacks_fit_with_their_marks, a_page_holds_each_path_once_and_no_markup,
           pprof_decodes_to_the_rows)
