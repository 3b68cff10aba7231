/* The man page. */
#include <stdio.h>

#include "tools/cli/help.h"

static const char INTRODUCTION[] =
    ".TH OLDTRACE 1 \"\" \"oldtrace " OLDTRACE_VERSION "\" \"User Commands\"\n"
    ".nh\n.ad l\n"
    ".SH NAME\n"
    "oldtrace \\- " OLDTRACE_SUMMARY "\n"
    ".SH SYNOPSIS\n"
    ".B oldtrace\n.I SUBCOMMAND\n[OPTION]... [ARGUMENT]...\n.br\n"
    ".B oldtrace \\-\\-version\n.br\n"
    ".B oldtrace \\-\\-generate\nman|bash|zsh\n"
    ".SH DESCRIPTION\n"
    "oldtrace traces Go, Java, Python, Ruby, PHP, Node and native programs as they run, on Linux\n"
    "4.5 and later. It is one static file and needs no compiler, kernel headers or BTF.\n.PP\n"
    "Name the target with \\fB\\-p\\fR, or put a command after \\fB\\-\\-\\fR to trace it from "
    "its\n"
    "start; it runs on when tracing ends. A line that begins with \\fBTracing\\fR says that every\n"
    "probe is live. Results go to standard output, and all else to standard error, with a count\n"
    "of whatever was lost.\n.PP\n"
    "Options and arguments mix in any order, and short options bundle.\n"
    "\\fB\\-\\-generate\\fR prints this page or a completion script.\n";

static const char CONCLUSION[] =
    ".SH SIGNALS\n"
    ".TP\n.B SIGUSR1\nPrint the report so far, and go on.\n"
    ".TP\n.BR SIGINT \", \" SIGTERM \", \" SIGHUP\n"
    "Print the report, remove the probes and exit. So do the end of the duration, a closed\n"
    "standard output and the exit of the target.\n"
    ".SH EXIT STATUS\n"
    ".TP\n.B 0\nThe target was traced.\n"
    ".TP\n.B 1\nIt could not be traced, or the results could not be written.\n"
    ".TP\n.B 2\nThe command line is wrong.\n"
    ".TP\n.B 3\nTracing was stopped by \\fB\\-\\-max\\-overhead\\fR.\n"
    ".SH SEE ALSO\n"
    ".BR perf (1),\n.BR bpftrace (8),\nand the pages in the docs folder of oldtrace.\n";

static void print_escaped(const char *text)
{
    fputs("\\&", stdout);
    for (; *text; text++) {
        if (*text == '-')
            fputs("\\-", stdout);
        else if (*text == '\\')
            fputs("\\e", stdout);
        else if (*text == '\'')
            fputs("\\(aq", stdout);
        else if (*text == '\n')
            fputs("\n\\&", stdout);
        else
            putchar(*text);
    }
}

/* before and after are troff. */
static void print_between(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    print_escaped(text);
    fputs(after, stdout);
}

static void print_options(const struct command *command, enum group group)
{
    for (const struct option_spec *spec = command_options(command, group); spec->help; spec++) {
        if (spec->kind == OPTION_REFUSED)
            continue;
        fputs(".TP\n", stdout);
        if (spec->letter)
            printf("\\fB\\-%c\\fR%s", spec->letter, spec->name ? ", " : "");
        if (spec->name)
            print_between("\\fB\\-\\-", spec->name, "\\fR");
        if (spec->value)
            print_between(" \\fI", spec->value, spec->kind == OPTION_LIST ? "\\fR..." : "\\fR");
        print_between("\n", group == GROUP_OWN ? help_option_text(command, spec) : spec->help,
                      "\n");
    }
}

static void print_command(const struct command *command)
{
    printf(".SS oldtrace %s\n\\fBoldtrace %s\\fR", command->name, command->name);
    print_between(" [OPTION]... ", command->usage ?: "", "\n.PP\n");
    print_between("", command->description, "\n");
    if (command->formats)
        print_between(".PP\nFormats: ", command->formats, ".\n");
    if (command->alias)
        print_between("A link to oldtrace named \\fB", command->alias, "\\fR runs this.\n");
    print_options(command, GROUP_OWN);
    fputs(".PP\nExamples:\n", stdout);
    for (const struct example *example = command->examples; example->purpose; example++) {
        printf(".TP\n\\fBoldtrace %s", command->name);
        print_between(" ", example->arguments, "\\fR\n");
        print_between("", example->purpose, "\n");
    }
}

void manual_print(const struct command *const *commands)
{
    fputs(INTRODUCTION, stdout);
    fputs(".SH SUBCOMMANDS\n", stdout);
    for (const struct command *const *command = commands; *command; command++)
        print_command(*command);
    fputs(".SH TRACING OPTIONS\nFor every subcommand that traces:\n", stdout);
    print_options(commands[0], GROUP_TRACING);
    fputs(".SH GENERAL OPTIONS\nFor every subcommand:\n", stdout);
    print_options(commands[0], GROUP_GENERAL);
    fputs(CONCLUSION, stdout);
}
