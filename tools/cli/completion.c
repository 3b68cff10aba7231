/* Completion scripts for bash and zsh. */
#include <stdio.h>
#include <string.h>

#include "tools/cli/help.h"

/* How each shell completes a value, by the name that the value has in --help. */
static const struct completer {
    const char *value, *bash, *zsh;
} COMPLETERS[] = {
    {"PID", "_oldtrace_pids", "_pids"},
    {"FILE", "_oldtrace_add -f", "_files"},
    {"LIBJVM", "_oldtrace_add -f", "_files"},
    {"DIR", "_oldtrace_add -d", "_files -/"},
    {"NAME", "_oldtrace_add -u", "_users"},
    {"PROGRAM", "_oldtrace_add -c", "_command_names -e"},
    {NULL, ":", " "},
};

typedef void (*option_printer)(const struct command *command, const struct option_spec *spec,
                               const char *spelling);

static const struct completer *completer_of(const struct option_spec *spec)
{
    const struct completer *completer = COMPLETERS;

    while (completer->value && strcmp(completer->value, spec->value))
        completer++;
    return completer;
}

static bool takes_pid_operand(const struct command *command)
{
    return command->usage && strstr(command->usage, "PID") && !strstr(command->usage, "-p PID");
}

static void print_choices(const char *choices)
{
    for (; *choices; choices++)
        putchar(*choices == '|' ? ' ' : *choices);
}

static void print_spellings(const struct command *command, option_printer print)
{
    for (int group = 0; group < OPTION_GROUPS; group++) {
        for (const struct option_spec *spec = command_options(command, group); spec->help; spec++) {
            char name[64];

            if (spec->kind == OPTION_REFUSED)
                continue;
            if (spec->letter)
                print(command, spec, (const char[]){'-', spec->letter, '\0'});
            if (spec->name && snprintf(name, sizeof(name), "--%s", spec->name) > 0)
                print(command, spec, name);
        }
    }
}

static void print_case_label(const struct command *command)
{
    printf("    %s%s%s)\n", command->name, command->alias ? " | " : "", command->alias ?: "");
}

static void print_program_names(const struct command *const *commands)
{
    printf("oldtrace");
    for (const struct command *const *command = commands; *command; command++)
        if ((*command)->alias)
            printf(" %s", (*command)->alias);
    putchar('\n');
}

static void print_bash_value(const struct command *command, const struct option_spec *spec,
                             const char *spelling)
{
    const char *choices = command_choices(command, spec);

    if (!spec->value)
        return;
    printf("        %s) ", spelling);
    if (choices) {
        printf("_oldtrace_add -W '");
        print_choices(choices);
        putchar('\'');
    } else {
        fputs(completer_of(spec)->bash, stdout);
    }
    printf(" ;;\n");
}

static void print_bash_word(const struct command *command, const struct option_spec *spec,
                            const char *spelling)
{
    (void)command, (void)spec;
    printf(" %s", spelling);
}

static const char BASH_START[] =
    "# bash completion for oldtrace, from 'oldtrace --generate bash'.\n\n"
    "_oldtrace_add() {\n"
    "    [[ $1 == -[fd] ]] && compopt -o filenames 2>/dev/null\n"
    "    mapfile -t COMPREPLY < <(compgen \"$@\" -- \"$word\")\n"
    "}\n\n"
    "_oldtrace_pids() {\n"
    "    local pids=(/proc/[0-9]*)\n"
    "    _oldtrace_add -W \"${pids[*]#/proc/}\"\n"
    "}\n\n"
    "# The options, or what the command in $2 finds for an argument.\n"
    "_oldtrace_rest() {\n"
    "    if [[ $word == -* ]]; then _oldtrace_add -W \"$1\"; else \"$2\"; fi\n"
    "}\n\n"
    "_oldtrace() {\n"
    "    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}\n"
    "    local name=${COMP_WORDS[0]##*/}\n"
    "    COMPREPLY=()\n"
    "    # bash splits --option=value into three words.\n"
    "    [[ $word == = ]] && word=\n"
    "    [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}\n"
    "    if [[ \" ${COMP_WORDS[*]:0:COMP_CWORD} \" == *' -- '* ]]; then\n"
    "        if [[ $before == -- ]]; then _oldtrace_add -c; else _oldtrace_add -f; fi\n"
    "        return\n"
    "    fi\n"
    "    [[ $name == oldtrace && $COMP_CWORD -gt 1 ]] && name=${COMP_WORDS[1]}\n"
    "    case $name in\n"
    "    --generate) _oldtrace_add -W 'man bash zsh' ;;\n";

void completion_print_bash(const struct command *const *commands)
{
    fputs(BASH_START, stdout);
    printf("    oldtrace | help) _oldtrace_add -W '");
    for (const struct command *const *command = commands; *command; command++)
        printf("%s ", (*command)->name);
    printf("--help --version --generate' ;;\n");
    for (const struct command *const *command = commands; *command; command++) {
        print_case_label(*command);
        printf("        case $before in\n");
        print_spellings(*command, print_bash_value);
        printf("        *) _oldtrace_rest '");
        print_spellings(*command, print_bash_word);
        printf("' %s ;;\n        esac\n        ;;\n",
               takes_pid_operand(*command) ? "_oldtrace_pids" : ":");
    }
    printf("    esac\n}\n\ncomplete -F _oldtrace ");
    print_program_names(commands);
}

/* Inside single quotes, and inside the brackets of an _arguments description. */
static void print_zsh_text(const char *text)
{
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr("[]:\\", *text) ? "\\" : "", *text);
    }
}

static void print_zsh_option(const struct command *command, const struct option_spec *spec,
                             const char *spelling)
{
    bool repeats = spec->kind == OPTION_REPEATED || spec->kind == OPTION_LIST;
    const char *joint = spelling[1] == '-' ? "=" : "+";
    const char *choices = command_choices(command, spec);

    printf("            '%s%s%s[", repeats ? "*" : "", spelling, spec->value ? joint : "");
    print_zsh_text(spec->help);
    putchar(']');
    if (spec->value) {
        putchar(':');
        print_zsh_text(spec->value);
        putchar(':');
        if (choices) {
            putchar('(');
            print_choices(choices);
            putchar(')');
        } else {
            fputs(completer_of(spec)->zsh, stdout);
        }
    }
    printf("' \\\n");
}

static const char ZSH_DISPATCH[] = "    )\n"
                                   "    if [[ $name == oldtrace ]]; then\n"
                                   "        if ((CURRENT == 2)); then\n"
                                   "            _describe subcommand subcommands\n"
                                   "            compadd -- --help --version --generate\n"
                                   "            return\n"
                                   "        fi\n"
                                   "        shift words\n"
                                   "        ((CURRENT--))\n"
                                   "        name=$words[1]\n"
                                   "    fi\n"
                                   "    local dashes=${words[(i)--]}\n"
                                   "    if ((dashes < CURRENT)); then\n"
                                   "        shift $dashes words\n"
                                   "        ((CURRENT -= dashes))\n"
                                   "        _normal\n"
                                   "        return\n"
                                   "    fi\n"
                                   "    case $name in\n"
                                   "    --generate) compadd man bash zsh ;;\n"
                                   "    help) _describe subcommand subcommands ;;\n";

void completion_print_zsh(const struct command *const *commands)
{
    printf("#compdef ");
    print_program_names(commands);
    printf("# zsh completion for oldtrace, from 'oldtrace --generate zsh'.\n\n"
           "_oldtrace() {\n    local name=${words[1]:t}\n    local -a subcommands=(\n");
    for (const struct command *const *command = commands; *command; command++) {
        printf("        '%s:", (*command)->name);
        print_zsh_text((*command)->summary);
        printf("'\n");
    }
    fputs(ZSH_DISPATCH, stdout);
    for (const struct command *const *command = commands; *command; command++) {
        print_case_label(*command);
        printf("        _arguments -s \\\n");
        print_spellings(*command, print_zsh_option);
        printf("            '*:argument:%s'\n        ;;\n",
               takes_pid_operand(*command) ? "_pids" : " ");
    }
    printf("    esac\n}\n\n"
           "# The file works both from fpath and when it is sourced.\n"
           "if [[ $funcstack[1] == _oldtrace ]]; then\n    _oldtrace \"$@\"\nelse\n"
           "    compdef _oldtrace ");
    print_program_names(commands);
    printf("fi\n");
}
