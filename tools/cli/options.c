#include "tools/cli/options.h"

#include <stdlib.h>
#include <string.h>

#include "compat/util/array.h"
#include "compat/util/suggest.h"
#include "compat/util/text.h"

struct parser {
    char **next;
    const struct option_group *groups;
    size_t group_count;
};

/* One option as it was typed. */
struct use {
    const struct option_spec *spec;
    void *field;
    const char *spelling;
};

static bool is_option(const char *word)
{
    return word[0] == '-' && word[1];
}

static int add_word(struct words *words, char *word)
{
    char **item = array_push(words->items, words->count);

    if (!item)
        return error_no_memory();
    *item = word;
    return 0;
}

static int with_hint(const struct option_spec *spec, int status)
{
    return spec->hint ? usage_error("%s; %s", error_text(), spec->hint) : status;
}

/* 0 if it is no unit of time. */
static double seconds_in(const char *unit)
{
    static const struct {
        const char *names;
        double seconds;
    } units[] = {{"ms", 0.001}, {"s|sec|S", 1}, {"m|min", 60}, {"h|H", 3600}};

    for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
        if (options_has_choice(units[i].names, unit))
            return units[i].seconds;
    }
    return 0;
}

static int read_number(const struct option_spec *spec, const char *spelling, const char *text,
                       struct number *number)
{
    bool whole = spec->kind == OPTION_WHOLE;
    char *end;
    double value = strtod(text, &end);
    /* strtod() alone would also take "nan", hexadecimal and leading blanks. */
    bool decimal = text + strspn(text, whole ? "0123456789" : "0123456789.eE+-") == end;
    bool is_time = strcmp(spec->value, "SECONDS") == 0 || strcmp(spec->value, "INTERVAL") == 0;
    double unit = !*end ? 1 : is_time ? seconds_in(end) : 0;

    value *= unit;
    if (is_time && !unit)
        return with_hint(
            spec, usage_error("%s takes seconds, or a time such as 500ms, 10s, 2m or 1h, not '%s'",
                              spelling, text));
    if (!decimal || end == text || !unit || value < spec->min || value > spec->max)
        return with_hint(spec,
                         usage_error("%s takes a %snumber from %.15g to %.15g, not '%s'", spelling,
                                     whole ? "whole " : "", spec->min, spec->max, text));
    *number = (struct number){true, value};
    return 0;
}

int options_read_number(const struct option_spec *spec, const char *text, struct number *number)
{
    return read_number(spec, spec->value, text, number);
}

const char *options_choices(const struct option_spec *spec)
{
    return spec->list_choices ? spec->list_choices() : spec->choices;
}

bool options_has_choice(const char *choices, const char *text)
{
    while (*choices) {
        size_t length = strcspn(choices, "|");

        if (length == strlen(text) && !strncmp(choices, text, length))
            return true;
        choices += length + (choices[length] == '|');
    }
    return false;
}

static int store(const struct use *use, char *value)
{
    const struct option_spec *spec = use->spec;

    if (spec->kind == OPTION_WHOLE || spec->kind == OPTION_FRACTION)
        return read_number(spec, use->spelling, value, use->field);
    if (spec->kind != OPTION_TEXT)
        return add_word(use->field, value);
    if (options_choices(spec) && !options_has_choice(options_choices(spec), value))
        return with_hint(spec, usage_error("%s takes %s, not '%s'", use->spelling,
                                           options_choices(spec), value));
    *(const char **)use->field = value;
    return 0;
}

/* value is what was attached to the option, or NULL. */
static int apply(struct parser *parser, const struct use *use, char *value)
{
    const struct option_spec *spec = use->spec;

    if (spec->kind == OPTION_REFUSED)
        return usage_error("%s", spec->help);
    if (spec->kind == OPTION_FLAG) {
        *(bool *)use->field = true;
        return value ? usage_error("%s takes no value; leave out '=%s'", use->spelling, value) : 0;
    }
    if (!value) {
        const char *next = *parser->next;

        /* A negative number is a value, and so is "-,str"; any other dash starts an option. */
        if (!next || (is_option(next) && !strchr("0123456789.,", next[1])))
            return with_hint(spec, usage_error("%s needs a value, as in '%s %s'", use->spelling,
                                               use->spelling, spec->value));
        value = *parser->next++;
    }
    int err = store(use, value);
    while (!err && spec->kind == OPTION_LIST && *parser->next && !is_option(*parser->next))
        err = store(use, *parser->next++);
    return err;
}

/* Steps through every option of every group. Start with a zeroed use and *group at 0. */
static bool next_option(const struct parser *parser, size_t *group, struct use *use)
{
    for (; *group < parser->group_count; ++*group, use->spec = NULL) {
        use->spec = use->spec ? use->spec + 1 : parser->groups[*group].specs;
        if (use->spec && use->spec->help) {
            use->field = (char *)parser->groups[*group].values + use->spec->offset;
            return true;
        }
    }
    return false;
}

static int parse_letters(struct parser *parser, char *word)
{
    for (char *letter = word + 1; *letter; letter++) {
        const char spelling[] = {'-', *letter, '\0'};
        struct use use = {.spelling = spelling};
        size_t group = 0;

        do {
            if (!next_option(parser, &group, &use))
                return usage_error("unknown option %s; --help lists the options", spelling);
        } while (use.spec->letter != *letter);
        if (use.spec->kind != OPTION_FLAG)
            return apply(parser, &use, letter[1] ? letter + 1 + (letter[1] == '=') : NULL);
        *(bool *)use.field = true;
    }
    return 0;
}

static int unknown_name(const struct parser *parser, const char *name)
{
    const char *names[64];
    size_t count = 0;
    struct use use = {0};

    for (size_t group = 0; count < ARRAY_SIZE(names) && next_option(parser, &group, &use);)
        if (use.spec->name)
            names[count++] = use.spec->name;
    const char *closest = suggest_closest(name, names, count);
    if (closest)
        return usage_error("unknown option --%s; did you mean --%s?", name, closest);
    return usage_error("unknown option --%s; --help lists the options", name);
}

static int parse_name(struct parser *parser, char *word)
{
    char *equals = strchr(word, '=');
    const char *name = text_intern(word + 2, strcspn(word + 2, "="));
    struct use use = {0}, found = {0};
    const char *rival = NULL;

    for (size_t group = 0; *name && next_option(parser, &group, &use);) {
        if (!use.spec->name || strncmp(use.spec->name, name, strlen(name)))
            continue;
        bool exact = !strcmp(use.spec->name, name);
        rival = found.spec && !exact ? found.spec->name : NULL;
        found = use;
        if (exact)
            break;
    }
    if (!found.spec)
        return unknown_name(parser, name);
    if (rival)
        return usage_error("--%s could be --%s or --%s; spell it out", name, rival,
                           found.spec->name);
    found.spelling = text_format("--%s", found.spec->name);
    return apply(parser, &found, equals ? equals + 1 : NULL);
}

int options_parse(char **argv, const struct option_group *groups, size_t group_count,
                  struct operands *operands)
{
    struct parser parser = {argv, groups, group_count};
    int err = 0;

    while (!err && *parser.next) {
        char *word = *parser.next++;

        if (!strcmp(word, "--")) {
            operands->command = parser.next;
            return *parser.next ? 0 : usage_error("nothing follows --; name the command to run");
        }
        if (!is_option(word))
            err = add_word(&operands->words, word);
        else
            err = word[1] == '-' ? parse_name(&parser, word) : parse_letters(&parser, word);
    }
    return err;
}

void options_free(const struct option_group *groups, size_t group_count, struct operands *operands)
{
    struct parser parser = {NULL, groups, group_count};
    struct use use = {0};

    for (size_t group = 0; next_option(&parser, &group, &use);) {
        if (use.spec->kind != OPTION_REPEATED && use.spec->kind != OPTION_LIST)
            continue;
        struct words *words = use.field;
        free(words->items);
        *words = (struct words){0};
    }
    free(operands->words.items);
    operands->words = (struct words){0};
}
