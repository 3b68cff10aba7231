#include "tools/cli/commands.h"

#include <string.h>

#define TRACING(field) offsetof(struct tracing_options, field)

static const struct option_spec TRACING_OPTIONS[] = {
    {'p', "pid", OPTION_REPEATED, TRACING(pids), .value = "PID",
     .help = "trace this process, given by its id or name; repeatable"},
    {0, "children", OPTION_FLAG, TRACING(children),
     .help = "trace its descendants too, later ones included"},
    {0, "user", OPTION_TEXT, TRACING(user), .value = "NAME", .help = "run COMMAND as this user"},
    {'d', "duration", OPTION_FRACTION, TRACING(duration), .value = "SECONDS",
     .help = "stop after this long, such as 10, 10s or 2m", .min = 0.001, .max = 1e9,
     .hint = "for debugging output, use -v"},
    {0, "format", OPTION_TEXT, TRACING(format), .value = "FORMAT",
     .help = "how to write the results"},
    {'o', "output", OPTION_TEXT, TRACING(output), .value = "FILE",
     .help = "write to FILE; an ending such as .json, .pb.gz, .html or .svg chooses the format"},
    {0, "max-overhead", OPTION_FRACTION, TRACING(max_overhead), .value = "PERCENT",
     .help = "stop once the probes cost the target more than this share of its time (default: 50 "
             "for five seconds; none for a COMMAND)",
     .min = 0.001, .max = 100},
    {0},
};

#define GENERAL(field) offsetof(struct general_options, field)

static const struct option_spec GENERAL_OPTIONS[] = {
    {0, "debug-dir", OPTION_REPEATED, GENERAL(debug_dirs), .value = "DIR",
     .help = "look for separate debug files in DIR too; repeatable"},
    {0, "as-kernel", OPTION_TEXT, GENERAL(as_kernel), .value = "X.Y",
     .help = "use nothing that a kernel of this version lacks"},
    {'v', "verbose", OPTION_FLAG, GENERAL(verbose),
     .help = "show the features found, the paths chosen and each probe"},
    {'h', "help", OPTION_FLAG, GENERAL(help), .help = "show the options and examples"},
    {0},
};

void command_option_groups(const struct command *command, struct invocation *invocation,
                           struct option_group groups[OPTION_GROUPS])
{
    groups[GROUP_OWN] = (struct option_group){command->options, invocation->options};
    groups[GROUP_TRACING] =
        (struct option_group){command->formats ? TRACING_OPTIONS : NULL, &invocation->tracing};
    groups[GROUP_GENERAL] = (struct option_group){GENERAL_OPTIONS, &invocation->general};
}

const struct option_spec *command_options(const struct command *command, enum group group)
{
    static const struct option_spec none[] = {{0}};
    struct option_group groups[OPTION_GROUPS];

    command_option_groups(command, &(struct invocation){0}, groups);
    return groups[group].specs ?: none;
}

const char *command_choices(const struct command *command, const struct option_spec *spec)
{
    return spec->name && !strcmp(spec->name, "format") ? spec->choices ?: command->formats
                                                       : options_choices(spec);
}
