/* The subcommands: what each is called, what it takes and how it is described. */
#pragma once

#include <sys/types.h>

#include "tools/cli/options.h"

/* The options of every subcommand that traces. */
struct tracing_options {
    struct words pids;
    bool children;
    const char *user, *format, *output;
    struct number duration, max_overhead;
};

/* The options of every subcommand. main acts on them. */
struct general_options {
    bool help, verbose;
    const char *as_kernel;
    struct words debug_dirs;
};

struct invocation {
    const struct command *command;
    struct operands operands;
    struct general_options general;
    struct tracing_options tracing; /* if the command traces */
    void *options;                  /* the command's own: options_size bytes, zeroed at first */
};

struct example {
    const char *arguments; /* what follows "oldtrace NAME" */
    const char *purpose;
};

struct command {
    const char *name;
    const char *alias;   /* a link of this name runs the command; or NULL */
    const char *summary; /* a few words, in lower case */
    const char *usage;   /* what follows "oldtrace NAME [OPTION]..." */
    const char *description;
    const struct example *examples;    /* ends with a zeroed one */
    const struct option_spec *options; /* or NULL; -h, -v, --as-kernel, --debug-dir are given */
    size_t options_size;
    const char *formats; /* "text|json" for a command that traces; otherwise NULL */
    /*
     * Returns a negative errno or EXIT_USAGE, for which main prints error_text(), or any other
     * exit status, for which it prints nothing. main flushes stdout and checks it.
     */
    int (*main)(const struct invocation *invocation);
};

enum group {
    GROUP_OWN,
    GROUP_TRACING,
    GROUP_GENERAL,
    OPTION_GROUPS,
};

/* The tables that a command's arguments are read by, each with its place in the invocation. */
void command_option_groups(const struct command *command, struct invocation *invocation,
                           struct option_group groups[OPTION_GROUPS]);
/* One of those tables; never NULL. */
const struct option_spec *command_options(const struct command *command, enum group group);
/* The values that the option takes in this command, as "text|json"; NULL if they are not a set. */
const char *command_choices(const struct command *command, const struct option_spec *spec);

/* A pid, or the name of exactly one process. Returns 0, EXIT_USAGE or a negative errno. */
int target_resolve(const char *text, pid_t *pid);
