/* Tells the program that the user means from those that only lead up to it. */
#pragma once

#include "compat/proc/process.h"

enum launch_role {
    ROLE_PROGRAM,
    ROLE_SHELL,
    ROLE_WRAPPER, /* it runs another program, or is about to load a runtime */
    ROLE_UTILITY, /* such as mkdir: a chore if a script runs it, otherwise the program */
};

enum launch_role launch_role_of(struct process *process);

/* Where the dynamic loader is, and the program that it loads. */
struct launch_image {
    uint64_t loader_start, loader_end; /* both 0 for a static program */
    uint64_t program_start, program_end;
};

/* Of a process that has just called exec. If it cannot be read, it passes for static. */
struct launch_image launch_image_of(struct process *process);
