/* Tables, growing arrays and interned text. */
#include <locale.h>
#include <string.h>
#include <wchar.h>

#include "compat/util/array.h"
#include "compat/util/table.h"
#include "compat/util/text.h"
#include "tests/unit/suite.h"

enum {
    KEYS = 500,
    ROUNDS = 20000,
};

START_TEST(a_table_agrees_with_an_array)
{
    unsigned *model[KEYS] = {0};
    struct table table = {0};
    size_t count = 0;

    for (unsigned round = 1, seed = 1; round <= ROUNDS; round++) {
        unsigned key = rand_r(&seed) % KEYS;

        ck_assert(table_get(&table, &key, sizeof(key)) == model[key]);
        if (!model[key]) {
            model[key] = table_put(&table, &key, sizeof(key), sizeof(unsigned));
            ck_assert_uint_eq(*model[key], 0);
            *model[key] = round;
            count++;
        } else if (round % 2) {
            table_remove(&table, model[key]);
            model[key] = NULL;
            count--;
        }
    }
    ck_assert_uint_eq(table_count(&table), count);
    for (unsigned *value = table_first(&table), last = 0; value; value = table_next(value)) {
        ck_assert(model[*(const unsigned *)table_key(value, NULL)] == value && *value > last);
        last = *value;
        count--;
    }
    ck_assert_uint_eq(count, 0);
    table_clear(&table);
    ck_assert_ptr_null(table_first(&table));
}
END_TEST

START_TEST(an_array_keeps_its_items_as_it_grows_and_shrinks)
{
    size_t *items = NULL, count = 0;

    for (unsigned round = 0, seed = 2; round < ROUNDS; round++) {
        count -= count && rand_r(&seed) % 3 == 0;
        size_t *item = array_push(items, count);

        ck_assert(item == &items[count - 1] && *item == 0);
        *item = count;
    }
    for (size_t i = 0; i < count; i++)
        ck_assert_uint_eq(items[i], i + 1);
    free(items);
}
END_TEST

START_TEST(clean_text_is_utf8_without_controls)
{
    static const char BYTES[] = "a\x1b\x7f\x80\x9b\xa0\xbf\xc0\xc2\xe0\xe2\xed\xf0\xf4\xf5\x90";

    ck_assert(setlocale(LC_CTYPE, "C.UTF-8"));
    for (unsigned round = 0, seed = 3; round < ROUNDS; round++) {
        char text[9] = "";
        wchar_t wide[sizeof(text)];

        for (size_t i = 0; i + 1 < sizeof(text); i++)
            text[i] = BYTES[rand_r(&seed) % strlen(BYTES)];
        text_clean(text, sizeof(text) - 1);
        ck_assert(mbstowcs(wide, text, ARRAY_SIZE(wide)) != (size_t)-1);
        for (const wchar_t *at = wide; *at; at++)
            ck_assert(*at >= 0x20 && (*at < 0x7f || *at >= 0xa0) && *at <= 0x10ffff);
    }
}
END_TEST

START_TEST(equal_texts_are_one_and_good_ones_unchanged)
{
    static const char GOOD[] = "gr\u00fc\u00df \u4e16\U0001f600";

    ck_assert_str_eq(text_intern(GOOD, strlen(GOOD)), GOOD);
    ck_assert_ptr_eq(text_intern("a\0b and more", 3), text_format("a%cb", '\n'));
    ck_assert_ptr_ne(text_format("a"), text_format("b"));
}
END_TEST

SUITE_MAIN("containers", a_table_agrees_with_an_array,
           an_array_keeps_its_items_as_it_grows_and_shrinks, clean_text_is_utf8_without_controls,
           equal_texts_are_one_and_good_ones_unchanged)
