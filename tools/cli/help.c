#include "tools/cli/help.h"

#include <stdio.h>
#include <string.h>

#include "compat/util/buffer.h"
#include "compat/util/text.h"

enum {
    PAGE_WIDTH = 80,
    HELP_COLUMN = 28,
};

/* Prints text from the given column on, breaking lines between words, and ends the line. */
static void print_wrapped(const char *text, int column, int indent)
{
    for (bool first = true; *text; first = false) {
        int length = (int)strcspn(text, " \n");

        if (!first && (text[-1] == '\n' || column + 1 + length > PAGE_WIDTH))
            column = printf("\n%*s", indent, "") - 1;
        else if (!first)
            column += printf(" ");
        column += printf("%.*s", length, text);
        text += length + (text[length] != '\0');
    }
    putchar('\n');
}

const char *help_option_text(const struct command *command, const struct option_spec *spec)
{
    const char *choices = command_choices(command, spec);
    struct buffer list = {0};

    for (; choices && *choices; choices++)
        buffer_add(&list, *choices == '|' ? ", " : choices, *choices == '|' ? 2 : 1);
    const char *text = text_format(list.size ? "%s (%s)" : "%s%s", spec->help, buffer_text(&list));
    buffer_free(&list);
    return text;
}

static void print_option(const struct command *command, const struct option_spec *spec)
{
    int column = spec->letter ? printf("  -%c", spec->letter) : printf("    ");

    if (spec->name)
        column += printf("%c --%s", spec->letter ? ',' : ' ', spec->name);
    if (spec->value)
        column += printf(" %s%s", spec->value, spec->kind == OPTION_LIST ? "..." : "");
    if (column + 2 > HELP_COLUMN)
        column = printf("\n") - 1;
    printf("%*s", HELP_COLUMN - column, "");
    print_wrapped(help_option_text(command, spec), HELP_COLUMN, HELP_COLUMN);
}

void help_command(const struct command *command, const char *program)
{
    int column = printf("Usage: %s ", program);

    print_wrapped(text_format("[OPTION]... %s", command->usage ?: ""), column, column);
    putchar('\n');
    print_wrapped(command->description, 0, 0);
    printf("\nOptions:\n");
    for (int group = 0; group < OPTION_GROUPS; group++) {
        const struct option_spec *specs = command_options(command, group);

        for (const struct option_spec *spec = specs; spec->help; spec++)
            if (spec->kind != OPTION_REFUSED)
                print_option(command, spec);
        if (specs->help)
            putchar('\n');
    }
    printf("Examples:\n");
    for (const struct example *example = command->examples; example->purpose; example++) {
        printf("  %s%s%s\n      ", program, *example->arguments ? " " : "", example->arguments);
        print_wrapped(example->purpose, 6, 6);
    }
}

void help_overview(const struct command *const *commands)
{
    printf("oldtrace: " OLDTRACE_SUMMARY "\n\n"
           "Usage: oldtrace SUBCOMMAND [OPTION]... [ARGUMENT]...\n"
           "       oldtrace --version\n"
           "       oldtrace --generate man|bash|zsh\n\n"
           "Subcommands:\n");
    for (const struct command *const *command = commands; *command; command++)
        printf("  %-9s %s\n", (*command)->name, (*command)->summary);
    printf("\nExamples:\n");
    for (const struct command *const *command = commands; *command; command++)
        if ((*command)->formats)
            printf("  oldtrace %s %s\n", (*command)->name, (*command)->examples->arguments);
    printf("\n'oldtrace SUBCOMMAND --help' has the options and more examples.\n"
           "'oldtrace doctor PID' tells what can be traced here, and what is in the way.\n");
}
