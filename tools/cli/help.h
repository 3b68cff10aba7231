/* The option tables, written out for people and for shells. All of these print to stdout. */
#pragma once

#include "tools/cli/commands.h"

#define OLDTRACE_SUMMARY "find out why a running program is slow"

/* Each list of commands ends with NULL, and starts with one that traces. */
void help_overview(const struct command *const *commands);
/* program is how the command was called: "oldtrace gc" or "ugc". */
void help_command(const struct command *command, const char *program);
/* What an option does, followed by the values that it takes if they are a set. Interned. */
const char *help_option_text(const struct command *command, const struct option_spec *spec);

void manual_print(const struct command *const *commands);
void completion_print_bash(const struct command *const *commands);
void completion_print_zsh(const struct command *const *commands);
