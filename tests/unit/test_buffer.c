#include <stdio.h>

#include "compat/util/buffer.h"
#include "tests/unit/suite.h"

START_TEST(a_zeroed_or_reset_buffer_reads_as_empty)
{
    struct buffer buffer = {0};

    ck_assert_str_eq(buffer_text(&buffer), "");
    buffer_add(&buffer, NULL, 0);
    buffer_add_text(&buffer, "old");
    buffer_reset(&buffer);
    ck_assert_str_eq(buffer_text(&buffer), "");
    buffer_printf(&buffer, "%d", 7);
    ck_assert_str_eq(buffer_text(&buffer), "7");
    buffer_free(&buffer);
}

START_TEST(additions_of_every_size_match_a_memory_stream)
{
    struct buffer buffer = {0};
    char *expected;
    size_t size;
    FILE *stream = open_memstream(&expected, &size);

    for (int width = 0; width < 1500; width++) {
        buffer_printf(&buffer, "%*d", width, width);
        fprintf(stream, "%*d", width, width);
        buffer_add(&buffer, "a\0b", width % 4);
        fwrite("a\0b", 1, width % 4, stream);
        ck_assert_int_eq(buffer.bytes[buffer.size], '\0');
    }
    fclose(stream);
    ck_assert_uint_eq(buffer.size, size);
    ck_assert(!buffer.failed && !memcmp(buffer.bytes, expected, size));
    free(expected);
    buffer_free(&buffer);
}

START_TEST(text_that_just_fills_the_room_is_whole)
{
    for (int width = 250; width < 262; width++) {
        struct buffer buffer = {0};

        buffer_printf(&buffer, "%*s", width, "x");
        ck_assert_int_eq(strlen(buffer_text(&buffer)), width);
        ck_assert_int_eq(buffer.bytes[width - 1], 'x');
        buffer_free(&buffer);
    }
}

START_TEST(a_failed_buffer_takes_nothing_more)
{
    struct buffer buffer = {.failed = true};

    buffer_add_text(&buffer, "a");
    buffer_printf(&buffer, "b");
    ck_assert(buffer.failed && !buffer.size);
}

SUITE_MAIN("buffer", a_zeroed_or_reset_buffer_reads_as_empty,
           additions_of_every_size_match_a_memory_stream, text_that_just_fills_the_room_is_whole,
           a_failed_buffer_takes_nothing_more)
