/*
 * Follows a command and all that it starts with ptrace, from one system call to the next, and stops
 * where a process has new code that has not run yet.
 *
 * It sets no breakpoint, single-steps nothing and sends no signal. So if oldtrace dies, the kernel
 * lets every process go on unharmed.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct hold;

/* A process that is stopped until the next call, unless it is offered again by the clock. */
struct hold_stop {
    pid_t pid;
    bool settled; /* it is no wrapper or launcher, and has the libraries that it starts with */
    bool again;   /* it has no new code since it was last offered */
};

/* pid is a child that has yet to call exec. SIGCHLD stays blocked until hold_close(). */
int hold_open(pid_t pid, struct hold **hold);
/*
 * Fails, with no error text, with -ECHILD once all have ended, -ETIMEDOUT at the deadline, and
 * -EINTR on a signal that ends tracing.
 */
int hold_next(struct hold *hold, uint64_t deadline_ns, struct hold_stop *stop);
/*
 * Has this process offered again after each of its system calls, and every few milliseconds while
 * it makes none. NULL ends that.
 */
void hold_repeat(struct hold *hold, const struct hold_stop *stop);
/* True while the child has run none of the command's own code. */
bool hold_is_pristine(const struct hold *hold);
/* Lets all go. True if the child was reaped meanwhile, with its wait status. */
bool hold_close(struct hold *hold, int *status);
