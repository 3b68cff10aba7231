#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compat/util/array.h"
#include "symbolize/space/perf_map.h"
#include "tests/unit/suite.h"

static struct perf_map *map_of(const char *text)
{
    struct perf_map *map = perf_map_new(NULL);

    perf_map_feed(map, text, strlen(text));
    return map;
}

START_TEST(untidy_maps_read_like_a_clean_one)
{
    static const char *const texts[] = {
        "1000 10 first one\n2000 20 second\n",
        "1000 10 first one\r\n2000 20 second\r\n",
        "0x1000 0x10 first one\n0X0000000000002000 0x20 second\n",
        "\n\n1000 10 first one\n \t\r\n\n2000 20 second\n\n",
        "  1000\t10   first one \n2000 20 second\n3000 30 thi",
        "1000 10 first one\nnonsense\n3000\n3000 30\n3000 0 empty\n2000 20 second\n",
        "1000 10 first one\n2000 20 second\n3000 -1 signed\n3000 ffffffffffffffff wraps\n",
        "1000 10 first one\n2000 20 second\n10000000000003000 1 wide\n3000 30x odd\n",
    };

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        struct perf_map *map = map_of(texts[i]);

        ck_assert_pstr_eq(perf_map_name(map, 0xfff), NULL);
        ck_assert_pstr_eq(perf_map_name(map, 0x1000), "first one");
        ck_assert_pstr_eq(perf_map_name(map, 0x100f), "first one");
        ck_assert_pstr_eq(perf_map_name(map, 0x1010), NULL);
        ck_assert_pstr_eq(perf_map_name(map, 0x2010), "second");
        ck_assert_pstr_eq(perf_map_name(map, 0x3000), NULL);
        ck_assert_pstr_eq(perf_map_name(map, UINT64_MAX), NULL);
        perf_map_free(map);
    }
}
END_TEST

START_TEST(names_are_cleaned_and_bounded)
{
    struct perf_map *map = map_of("1000 10 a\033[2Jb\xff\n2000 10 ");

    for (int i = 0; i < 2 * PERF_MAP_MAX_LINE; i++)
        perf_map_feed(map, "x", 1);
    perf_map_feed(map, "\n3000 1 next\n", 13);
    ck_assert_pstr_eq(perf_map_name(map, 0x1000), "a?[2Jb?");
    ck_assert_uint_lt(strlen(perf_map_name(map, 0x2000)), PERF_MAP_MAX_LINE);
    ck_assert_pstr_eq(perf_map_name(map, 0x3000), "next");
    perf_map_free(map);
}
END_TEST

START_TEST(a_line_replaces_all_that_it_overlaps)
{
    enum {
        SPAN = 600,
    };
    int owners[SPAN] = {0};
    struct perf_map *map = perf_map_new(NULL);
    unsigned seed = 1;
    char text[64];

    for (int line = 1; line <= 500; line++) {
        int size = 1 + rand_r(&seed) % 40, start = rand_r(&seed) % (SPAN - size);
        int length = snprintf(text, sizeof(text), "%x %x %d\n", start, size, line);
        int split = rand_r(&seed) % length;

        perf_map_feed(map, text, split);
        perf_map_feed(map, text + split, length - split);
        for (int at = start; at < start + size; at++) {
            for (int old = owners[at], other = 0; old && other < SPAN; other++)
                owners[other] = owners[other] == old ? 0 : owners[other];
            owners[at] = line;
        }
        for (int at = 0; at < SPAN; at++) {
            const char *name = perf_map_name(map, at);

            if ((name ? strtol(name, NULL, 10) : 0) != owners[at])
                ck_abort_msg("after line %d, address %#x is not named %d", line, at, owners[at]);
        }
    }
    perf_map_free(map);
}
END_TEST

static void write_file(const char *path, const char *mode, const char *text)
{
    FILE *file = fopen(path, mode);

    ck_assert(file && fputs(text, file) >= 0 && !fclose(file));
}

START_TEST(the_file_is_followed_as_it_changes)
{
    struct process *self;
    char path[64];

    ck_assert_int_eq(process_open(getpid(), &self), 0);
    struct perf_map *map = perf_map_new(self);
    snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());

    write_file(path, "w", "1000 10 first\n2000 10 sec");
    ck_assert_pstr_eq(perf_map_name(map, 0x1000), "first");
    ck_assert_pstr_eq(perf_map_name(map, 0x2000), NULL);
    write_file(path, "a", "ond\n");
    ck_assert_pstr_eq(perf_map_name(map, 0x2000), "second");

    /* jcmd writes the whole file anew, and it may come out longer. */
    write_file(path, "w", "3000 10 third\n1000 10 first again\n4000 10 fourth\n");
    ck_assert_pstr_eq(perf_map_name(map, 0x3000), "third");
    ck_assert_pstr_eq(perf_map_name(map, 0x1000), "first again");

    write_file(path, "a", "5000 10 fifth\n");
    unlink(path);
    ck_assert_pstr_eq(perf_map_name(map, 0x5000), "fifth");
    perf_map_free(map);
    process_close(self);
}
END_TEST

SUITE_MAIN("perf_map", untidy_maps_read_like_a_clean_one, names_are_cleaned_and_bounded,
           a_line_replaces_all_that_it_overlaps, the_file_is_followed_as_it_changes)
