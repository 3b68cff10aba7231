/* The list of subcommands. Each is defined in the file of its name. */
#pragma once

#include "tools/cli/commands.h"

/* Ends with NULL. */
extern const struct command *const commands[];
