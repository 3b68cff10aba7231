#include "compat/util/array.h"
#include "tests/unit/suite.h"
#include "tools/subcommands.h"

static struct values {
    bool all, quiet;
    const char *mode;
    struct number top, minimum;
    struct words pids, patterns;
} values;
static struct operands operands;

#define FIELD(name) offsetof(struct values, name)

static const struct option_spec SPECS[] = {
    {'a', "all", OPTION_FLAG, FIELD(all), .help = ""},
    {'q', "min-quiet", OPTION_FLAG, FIELD(quiet), .help = ""},
    {0, "mode", OPTION_TEXT, FIELD(mode), .value = "MODE", .help = "", .choices = "on|off"},
    {'T', "top", OPTION_WHOLE, FIELD(top), .value = "N", .help = "", .min = 1, .max = 100},
    {'m', "min", OPTION_FRACTION, FIELD(minimum), .value = "MS", .help = "", .max = 10,
     .hint = "a hint"},
    {'p', "pid", OPTION_REPEATED, FIELD(pids), .value = "PID", .help = ""},
    {'i', NULL, OPTION_LIST, FIELD(patterns), .value = "REGEX", .help = ""},
    {'g', NULL, OPTION_REFUSED, .help = "use gc"},
    {0},
};

static int parse_words(char **words)
{
    const struct option_group groups[] = {{NULL, NULL}, {SPECS, &values}};

    options_free(groups, ARRAY_SIZE(groups), &operands);
    values = (struct values){0};
    operands = (struct operands){0};
    return options_parse(words, groups, ARRAY_SIZE(groups), &operands);
}

#define PARSE(...) parse_words((char *[]){__VA_ARGS__, NULL})

static void expect_error(int status, const char *text)
{
    ck_assert_int_eq(status, EXIT_USAGE);
    ck_assert_msg(strstr(error_text(), text), "'%s' lacks '%s'", error_text(), text);
}

START_TEST(options_and_operands_mix_and_flags_bundle)
{
    ck_assert_int_eq(PARSE("185", "-aqT", "10", "-", "-m0.5", "--mode=on"), 0);
    ck_assert(values.all && values.quiet && values.top.value == 10 && values.minimum.value == 0.5);
    ck_assert_str_eq(values.mode, "on");
    ck_assert_uint_eq(operands.words.count, 2);
    ck_assert_str_eq(operands.words.items[1], "-");
}

START_TEST(a_prefix_serves_if_it_fits_one_name)
{
    ck_assert_int_eq(PARSE("--to", "3", "--min", "0", "--min-"), 0);
    ck_assert(values.top.value == 3 && values.minimum.given && values.quiet);
    expect_error(PARSE("--mi", "1"), "could be");
}

START_TEST(lists_run_to_the_next_option_and_add_up)
{
    ck_assert_int_eq(PARSE("-i", "a", "b", "-p", "1", "operand", "-ic", "d", "-p2"), 0);
    ck_assert(values.patterns.count == 4 && values.pids.count == 2 && operands.words.count == 1);
    ck_assert_str_eq(values.patterns.items[2], "c");
}

START_TEST(the_command_is_not_read)
{
    char *words[] = {"-i", "a", "--", "ls", "-a", "--", NULL};

    ck_assert_int_eq(parse_words(words), 0);
    ck_assert(operands.command == words + 3 && !values.all && values.patterns.count == 1);
    expect_error(PARSE("--"), "nothing follows");
}

START_TEST(only_plain_numbers_in_range_pass)
{
    static char *const bad[] = {"", "x", "1x", "-1", "11", "nan", "inf", "0x1", " 1", "1e999", "."};

    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        expect_error(PARSE("-m", bad[i]), "-m takes a number from 0 to 10");
    expect_error(PARSE("--top", "1.5"), "--top takes a whole number");
    expect_error(PARSE("-T0"), "from 1 to 100");
    ck_assert_int_eq(PARSE("-m", "1e-3", "-T=100"), 0);
}

START_TEST(errors_name_the_option_and_the_remedy)
{
    expect_error(PARSE("-ax"), "unknown option -x");
    expect_error(PARSE("--tpo"), "did you mean --top?");
    expect_error(PARSE("--=1"), "unknown option");
    expect_error(PARSE("-m", "-a"), "as in '-m MS'; a hint");
    expect_error(PARSE("--all=1"), "takes no value");
    expect_error(PARSE("--mode", "o"), "takes on|off");
    expect_error(PARSE("-g"), "use gc");
}

START_TEST(any_line_parses_or_is_explained)
{
    static char *const pieces[] = {"-a", "-aT", "-T", "5",  "-m", "--",      "-",   "-i",
                                   "-p", "--m", "=",  "on", "",   "--mode=", "-T=", "--mode"};
    unsigned seed = 1;

    for (int round = 0; round < 5000; round++) {
        char *words[7] = {0};

        for (int i = rand_r(&seed) % 7; i-- > 0;)
            words[i] = pieces[rand_r(&seed) % ARRAY_SIZE(pieces)];
        error_record("%s", "");
        int status = parse_words(words);
        ck_assert(status ? status == EXIT_USAGE && *error_text() : !*error_text());
        ck_assert(!values.top.given || values.top.value == 5);
    }
}

START_TEST(no_command_has_two_options_of_one_name)
{
    for (const struct command *const *command = commands; *command; command++) {
        const struct option_spec *seen[64];
        size_t count = 0;

        for (int group = 0; group < OPTION_GROUPS; group++)
            for (const struct option_spec *at = command_options(*command, group); at->help; at++)
                seen[count++] = at;
        for (size_t i = 0; i < count; i++) {
            for (size_t j = 0; j < i; j++) {
                ck_assert(!seen[i]->letter || seen[i]->letter != seen[j]->letter);
                ck_assert(!seen[i]->name || strcmp(seen[i]->name, seen[j]->name ?: ""));
            }
        }
    }
}

SUITE_MAIN("options", options_and_operands_mix_and_flags_bundle,
           a_prefix_serves_if_it_fits_one_name, lists_run_to_the_next_option_and_add_up,
           the_command_is_not_read, only_plain_numbers_in_range_pass,
           errors_name_the_option_and_the_remedy, any_line_parses_or_is_explained,
           no_command_has_two_options_of_one_name)
