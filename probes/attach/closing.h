/*
 * Closes probes by the exit of child processes.
 *
 * The kernel cannot take a breakpoint out for a task that has SIGKILL pending, and then leaves it
 * in for good. That can happen within close(), but not once a process of one thread is exiting.
 * Closing is also mostly waiting for RCU grace periods, which several children can share.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct closing;

/*
 * Takes the descriptors over, but not the array, which must last. They stay open until
 * closing_finish(), the end of this thread, or for about longest_ns. Those for which no child can
 * be had are closed by this thread, at once if the result is NULL.
 */
struct closing *closing_begin(const int *fds, size_t count, uint64_t longest_ns);
/* Returns when all are closed. closing may be NULL. */
void closing_finish(struct closing *closing);

/* Both in one. */
void close_together(const int *fds, size_t count);
