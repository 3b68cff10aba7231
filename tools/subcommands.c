#include "tools/subcommands.h"

extern const struct command command_gc, command_calls, command_slow, command_alloc, command_doctor,
    command_list, command_cleanup, command_profile, command_stacks;

const struct command *const commands[] = {
    &command_profile, &command_stacks, &command_gc,   &command_alloc,   &command_calls,
    &command_slow,    &command_doctor, &command_list, &command_cleanup, NULL,
};
