/*
 * Keeps probes out of a start-up that may copy them. A program that moves its code to huge pages
 * copies any breakpoints with it. The kernel does not know those, so the first one that is reached
 * kills the program. Programs do this before they start a thread or wait for work.
 */
#pragma once

#include "core/targets/target.h"

/*
 * Fails with -EAGAIN while the target's start-up may still move the plan's code, and with -ENOENT
 * if the target has yet to run such a file. Otherwise it sets target->exec_may_move.
 */
int startup_check(struct target *target, const struct plan *plan);
/* True while startup_check() would fail again with -EAGAIN. It needs no plan. */
bool startup_is_pending(const struct target *target);
/* Fails if a process that starts later could copy probes that are in its file. */
int startup_check_host(const struct plan *plan);
