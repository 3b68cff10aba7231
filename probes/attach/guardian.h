/*
 * A small process, in a session of its own, that makes every change which would outlive oldtrace.
 * Since it knows of each change before it is made, it can undo them all however oldtrace ends.
 * It is started by the first request.
 */
#pragma once

#include "probes/attach/probe_tracefs.h"
#include "probes/attach/semaphore.h"

/* A change to undo. A zeroed ticket stands for none. */
struct guardian_ticket {
    unsigned number;
};

/*
 * Defines a probe whose number is the ticket's. The guardian holds the file and the program until
 * the probe is removed: Linux 4.5 frees a program while its probe may still be running it.
 * If the kernel refuses the definition, *refused is true and no error text is recorded.
 */
int guardian_define(struct probe_definition *definition, int file_fd, int program_fd,
                    struct guardian_ticket *ticket, bool *refused);
int guardian_raise(const struct semaphore *semaphore, struct guardian_ticket *ticket);
/* Takes charge of a semaphore that a fork has raised already. */
int guardian_adopt(const struct semaphore *semaphore, struct guardian_ticket *ticket);
/*
 * Gives it a copy of a link or perf event. The kernel closes those of a killed oldtrace one by one,
 * while the guardian closes its copies together. Without a guardian, that is merely slower.
 */
void guardian_hold(int fd, struct guardian_ticket *ticket);

/* False if the guardian has been killed, which leaves the undoing to the caller. */
bool guardian_undo(struct guardian_ticket ticket);
/* Has it undo whatever is left, and waits for it to end. */
void guardian_stop(void);
