#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "compat/kernel/proc_text.h"
#include "tests/unit/suite.h"

enum {
    ROUNDS = 2000,
    NAME_SIZE = 40,
};

/* Names made of whatever means something in /proc. */
static void make_name(unsigned *seed, char name[NAME_SIZE])
{
    static const char AWKWARD[] = "a7 ()\n\t:-,\\R";
    size_t length = 1 + rand_r(seed) % (NAME_SIZE - 1);

    for (size_t i = 0; i < length; i++)
        name[i] = AWKWARD[rand_r(seed) % strlen(AWKWARD)];
    name[length] = '\0';
}

/* As the kernel does it, for the characters in special. */
static const char *escape(const char *name, const char *special)
{
    static char escaped[4 * NAME_SIZE];
    char *out = escaped;

    for (; *name; name++)
        out += sprintf(out, strchr(special, *name) ? "\\%03o" : "%c", *name);
    return escaped;
}

START_TEST(mappings_are_read_and_bad_lines_left_out)
{
    struct mapping *mappings;
    size_t count;

    ck_assert_int_eq(proc_parse_mappings("400000-401000 r-xp 00002000 fe:103 77    /a b (deleted)\n"
                                         "junk\n"
                                         "2000-1000 r-xp 00000000 00:00 0\n"
                                         "-1-5 r-xp 00000000 00:00 0\n"
                                         "7f00-8000 rw-p 00000000 00:00 0 \n"
                                         "9000-a000 r-x",
                                         &mappings, &count),
                     0);
    ck_assert_uint_eq(count, 2);
    ck_assert(mappings[0].start == 0x400000 && mappings[0].end == 0x401000);
    ck_assert(mappings[0].offset == 0x2000 && mappings[0].inode == 77);
    ck_assert(mappings[0].device == makedev(0xfe, 0x103));
    ck_assert(mappings[0].executable && !mappings[0].writable && mappings[0].deleted);
    ck_assert_str_eq(mappings[0].path, "/a b");
    ck_assert(mappings[1].writable && !mappings[1].executable && !mappings[1].deleted);
    ck_assert_str_eq(mappings[1].path, "");
    free(mappings);
}
END_TEST

START_TEST(any_mapped_path_comes_back)
{
    char name[NAME_SIZE], text[512];
    struct mapping *mappings;
    size_t count;

    for (unsigned round = 0, seed = 1; round < ROUNDS; round++) {
        make_name(&seed, name);
        snprintf(text, sizeof(text), "1000-2000 r-xp 00000000 08:01 %u   /%s\n", round,
                 escape(name, "\n"));
        ck_assert_int_eq(proc_parse_mappings(text, &mappings, &count), 0);
        ck_assert(count == 1 && mappings[0].inode == round);
        ck_assert_str_eq(mappings[0].path + 1, name);
        free(mappings);
    }
}
END_TEST

START_TEST(no_name_can_forge_the_fields_of_stat)
{
    char name[NAME_SIZE], text[512];
    struct proc_stat stat;

    for (unsigned round = 0, seed = 2; round < ROUNDS; round++) {
        make_name(&seed, name);
        snprintf(text, sizeof(text), "9 (%s) %c %u 9 9 0 -1 %u 0 0 0 0 0 0 0 0 20 -5 3 0 1234 0\n",
                 name, round % 2 ? 'Z' : 'S', round, round & 4);
        ck_assert(proc_parse_stat(text, &stat));
        ck_assert(stat.name_length == strlen(name) && memcmp(stat.name, name, strlen(name)) == 0);
        ck_assert(stat.parent == (pid_t)round && stat.threads == 3 && stat.start_time == 1234);
        ck_assert(stat.ended == round % 2 && stat.exiting == (round % 2 || (round & 4)));
    }
    ck_assert(!proc_parse_stat("9 (cut) S 1 2", &stat));
    ck_assert(!proc_parse_stat(") 9 (", &stat));
}
END_TEST

START_TEST(any_mount_point_comes_back)
{
    char name[NAME_SIZE], text[512];
    struct proc_mount mount;

    for (unsigned round = 0, seed = 3; round < ROUNDS; round++) {
        char *rest = text;

        make_name(&seed, name);
        snprintf(text, sizeof(text), "short line\n%u 1 0:9 / /%s rw%s - overlay x lowerdir=/l\n",
                 round, escape(name, " \t\n\\"), round % 2 ? " shared:1 master:2" : "");
        ck_assert(proc_next_mount(&rest, &mount) && mount.id == round);
        ck_assert_str_eq(mount.point + 1, name);
        ck_assert_str_eq(mount.type, "overlay");
        ck_assert_str_eq(mount.options, "lowerdir=/l");
        ck_assert(!proc_next_mount(&rest, &mount));
    }
}
END_TEST

START_TEST(a_field_is_the_last_number_of_its_own_line)
{
    static const char STATUS[] = "Name:\tTgid: 1\nTgid:\t40\nNStgid:\t40\t7\t1\nEmpty:\nNext:\t5\n";
    uint64_t value;

    ck_assert(proc_parse_field(STATUS, "Tgid", 10, &value) && value == 40);
    ck_assert(proc_parse_field(STATUS, "NStgid", 10, &value) && value == 1);
    ck_assert(!proc_parse_field(STATUS, "Empty", 10, &value));
    ck_assert(!proc_parse_field(STATUS, "NS", 10, &value));
}
END_TEST

START_TEST(environment_names_match_whole)
{
    static const char TEXT[] = "AB=1\0\0A=2=3\0C";

    ck_assert_str_eq(proc_parse_environment(TEXT, sizeof(TEXT) - 1, "A"), "2=3");
    ck_assert_ptr_null(proc_parse_environment(TEXT, sizeof(TEXT) - 1, "B"));
    ck_assert_ptr_null(proc_parse_environment(TEXT, sizeof(TEXT) - 1, "C"));
}
END_TEST

START_TEST(any_set_of_cpus_comes_back)
{
    for (unsigned set = 1; set < 1024; set++) {
        char list[64], *out = list;

        for (int low = 0, high; low < 10; low = high + 1) {
            for (high = low; (set >> low & 1) && (set >> (high + 1) & 1);)
                high++;
            if (set >> low & 1)
                out += sprintf(out, high > low ? "%d-%d," : "%d,", low, high);
        }
        out[-1] = '\n';
        for (int cpu = 0; cpu < 12; cpu++)
            ck_assert(proc_list_has(list, cpu) == (set >> cpu & 1));
        ck_assert_uint_eq(proc_list_last(list), 31 - __builtin_clz(set));
    }
}
END_TEST

SUITE_MAIN("proc_text", mappings_are_read_and_bad_lines_left_out, any_mapped_path_comes_back,
           no_name_can_forge_the_fields_of_stat, any_mount_point_comes_back,
           a_field_is_the_last_number_of_its_own_line, environment_names_match_whole,
           any_set_of_cpus_comes_back)
