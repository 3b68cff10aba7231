/*
 * The command line, read by tables. The same tables give --help, the man page and the completions.
 *
 * As with the Python tools that users come from, options and operands mix, short flags bundle, and
 * a long name may be cut to any prefix that fits only one.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "compat/util/error.h"

enum exit_status {
    EXIT_TRACED,
    EXIT_FAILED,
    EXIT_USAGE,
    EXIT_OVERHEAD,
};

/* Records the message, as error_set() does, and yields EXIT_USAGE. */
#define usage_error(...) (error_record(__VA_ARGS__), (int)EXIT_USAGE)

struct words {
    char **items;
    size_t count;
};

struct number {
    bool given;
    double value;
};

/* What an option takes, and so the type of the field that it is stored in. */
enum option_kind {
    OPTION_FLAG,     /* bool */
    OPTION_TEXT,     /* const char *; one of choices, if there are any */
    OPTION_REPEATED, /* struct words: a value each time */
    OPTION_LIST,     /* struct words: the values up to the next option */
    OPTION_WHOLE,    /* struct number, from least to most */
    OPTION_FRACTION, /* struct number, from least to most */
    OPTION_REFUSED,  /* none: help is the error */
};

/* A table of these ends with a zeroed one. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): ordered as the tables are read. */
struct option_spec {
    char letter;      /* or 0 */
    const char *name; /* without the dashes; or NULL */
    enum option_kind kind;
    size_t offset;
    const char *value; /* "PID", "FILE", "DIR" and "NAME" (a user's) get completed as such */
    const char *help;
    const char *choices; /* "text|json" */
    double min, max;
    const char *hint;                  /* follows the error for a missing or bad value */
    const char *(*list_choices)(void); /* in place of choices that are not a constant */
};

struct option_group {
    const struct option_spec *specs;
    void *values; /* what the offsets point into */
};

struct operands {
    struct words words;
    char **command; /* what follows "--", or NULL */
};

/* Returns 0, EXIT_USAGE or -ENOMEM. argv ends with NULL, and the values point into it. */
int options_parse(char **argv, const struct option_group *groups, size_t group_count,
                  struct operands *operands);
void options_free(const struct option_group *groups, size_t group_count, struct operands *operands);

/* Reads an operand by the rules of a numeric option; spec->value names it in the error. */
int options_read_number(const struct option_spec *spec, const char *text, struct number *number);
/* The values that an option takes, as "text|json"; NULL if they are not a set. */
const char *options_choices(const struct option_spec *spec);
bool options_has_choice(const char *choices, const char *text);
