#include <locale.h>
#include <stdio.h>
#include <wchar.h>

#include "compat/util/text.h"
#include "tests/unit/suite.h"

static const char *cleaned(const char *text)
{
    return text_intern(text, strlen(text));
}

START_TEST(printable_text_is_kept)
{
    ck_assert_str_eq(cleaned("a ~ \u00e9 \u4e16 \U0001f600"), "a ~ \u00e9 \u4e16 \U0001f600");
}

START_TEST(controls_and_broken_sequences_are_replaced)
{
    ck_assert_str_eq(cleaned("\033[2J\n\t\177"), "?[2J???");
    ck_assert_str_eq(cleaned("\xc2\x9b"), "??");           /* the 8-bit CSI */
    ck_assert_str_eq(cleaned("\xc0\xaf"), "??");           /* overlong */
    ck_assert_str_eq(cleaned("\xed\xa0\x80"), "???");      /* a surrogate */
    ck_assert_str_eq(cleaned("\xf4\x90\x80\x80"), "????"); /* beyond Unicode */
    ck_assert_str_eq(cleaned("x\xe4\xb8"), "x??");         /* cut off */
    ck_assert_str_eq(text_intern("a\0b", 3), "a?b");
}

START_TEST(any_bytes_become_printable_utf8)
{
    unsigned seed = 1;

    ck_assert_ptr_nonnull(setlocale(LC_CTYPE, "C.UTF-8"));
    for (int round = 0; round < 20000; round++) {
        char text[9] = {0}, again[sizeof(text)];
        wchar_t wide[sizeof(text)];

        for (size_t i = 0; i < sizeof(text) - 1; i++)
            text[i] = (char)(rand_r(&seed) % 2 ? rand_r(&seed) : 0x80 + rand_r(&seed) % 0x40);
        text_clean(text, sizeof(text) - 1);
        size_t count = mbstowcs(wide, text, sizeof(text));
        bool sound = count != (size_t)-1 && strlen(text) == sizeof(text) - 1;
        for (size_t i = 0; sound && i < count; i++)
            sound = wide[i] >= 0x20 && (wide[i] < 0x7f || wide[i] >= 0xa0) && wide[i] <= 0x10ffff;
        text_clean(memcpy(again, text, sizeof(text)), sizeof(text) - 1);
        ck_assert(sound && !strcmp(again, text));
    }
}

START_TEST(equal_texts_share_an_address)
{
    ck_assert_ptr_eq(text_intern("name and more", 4), text_format("%s%c", "nam", 'e'));
    ck_assert_ptr_ne(cleaned("name"), cleaned("names"));
    ck_assert_ptr_eq(cleaned("a\n"), cleaned("a\r"));
    ck_assert_str_eq(text_intern("", 0), "");
}

START_TEST(past_the_limit_only_new_names_are_refused)
{
    char name[1024] = {0};
    const char *first = text_intern_name("first", strlen("first"));
    unsigned kept = 0;

    for (; !text_refused_names() && kept < 1U << 20; kept++)
        text_intern_name(name, snprintf(name, sizeof(name), "%0896u", kept));
    ck_assert_uint_eq(kept - 1, (32 << 20) / 1024);
    ck_assert_str_eq(text_intern_name("last", strlen("last")), "[too many names]");
    ck_assert_ptr_eq(text_intern_name("first", strlen("first")), first);
    ck_assert_str_eq(text_intern("/a/path", strlen("/a/path")), "/a/path");
    ck_assert_uint_eq(text_refused_names(), 2);
}

SUITE_MAIN("text", printable_text_is_kept, controls_and_broken_sequences_are_replaced,
           any_bytes_become_printable_utf8, equal_texts_share_an_address,
           past_the_limit_only_new_names_are_refused)
