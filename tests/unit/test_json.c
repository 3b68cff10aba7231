#include <math.h>

#include "core/report/json.h"
#include "tests/unit/suite.h"

static void expect(struct buffer *out, const char *text)
{
    ck_assert_str_eq(buffer_text(out), text);
    buffer_free(out);
}

START_TEST(commas_fall_between_values_only)
{
    struct buffer out = {0};

    json_begin(&out, "a");
    json_open_array(&out, "list");
    json_open_object(&out, NULL);
    json_close_object(&out);
    json_texts(&out, NULL, (const char *[]){"[", "{"}, 2);
    json_bool(&out, NULL, false);
    json_close_array(&out);
    json_texts(&out, "none", NULL, 0);
    json_end(&out);
    json_begin(&out, "b");
    json_end(&out);
    expect(&out,
           "{\"type\":\"a\",\"list\":[{},[\"[\",\"{\"],false],\"none\":[]}\n{\"type\":\"b\"}\n");
}

START_TEST(strings_are_escaped_and_cleaned)
{
    struct buffer out = {0};

    json_text(&out, NULL, "\"\\\n\xff\xc3\"\xc3\xa9");
    json_text(&out, NULL, NULL);
    json_text(&out, NULL, "");
    expect(&out, "\"\\\"\\\\???\\\"\xc3\xa9\",null,\"\"");
}

START_TEST(numbers_keep_every_digit)
{
    struct buffer out = {0};

    json_uint(&out, NULL, UINT64_MAX);
    json_uint(&out, NULL, 0);
    json_hex(&out, NULL, UINT64_MAX);
    json_number(&out, NULL, 1.0 / 3);
    json_number(&out, NULL, NAN);
    json_number(&out, NULL, INFINITY);
    expect(&out, "18446744073709551615,0,\"0xffffffffffffffff\",0.333,null,null");
}

SUITE_MAIN("json", commas_fall_between_values_only, strings_are_escaped_and_cleaned,
           numbers_keep_every_digit)
