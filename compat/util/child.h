/* Experiments that are run in a child, because they change the process or may kill it. */
#pragma once

/*
 * Returns what experiment does (0 to 255), or a negative errno: -EINTR if a signal killed it. flags
 * are those of clone(2). The child leaves no core file and raises no SIGCHLD. It is no proper fork,
 * so it must keep to system calls.
 */
int child_run(int (*experiment)(void *context), void *context, unsigned long flags);
