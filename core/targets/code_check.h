/*
 * Checks that the code in a process is the code in its file. The kernel places a uprobe by file and
 * offset, and takes the instruction from the file. So a probe never fires in code that was moved to
 * other memory, and in code that was patched it runs the old instruction and then leaves it there.
 */
#pragma once

#include "core/targets/target.h"

/* Fails, and names the cause, if a site of the plan cannot be probed in this process. */
int code_check_target(const struct target *target, const struct plan *plan);
/* The same for probes that are to go into every process that maps their files. */
int code_check_host(const struct plan *plan);
