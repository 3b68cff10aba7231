/*
 * A small process, in a session of its own, that makes every change which would outlive oldtrace.
 * Since it knows of each change before it is made, it can undo them all however oldtrace ends.
 * It also removes probes in the background. It is started by the first request.
 */
#pragma once

#include "probes/attach/probe_tracefs.h"
#include "probes/attach/removal.h"
#include "probes/attach/semaphore.h"

/* A change to undo. A zeroed ticket stands for none. */
struct guardian_ticket {
    unsigned number;
};

/*
 * Defines a probe whose number is the ticket's. The guardian holds the file and the program until
 * the probe is removed. If the kernel refuses the definition, *refused is true and no error text is
 * recorded.
 */
int guardian_define(struct probe_definition *definition, int file_fd, int program_fd,
                    struct guardian_ticket *ticket, bool *refused);
int guardian_raise(const struct semaphore *semaphore, struct guardian_ticket *ticket);
/* Takes charge of a semaphore that a fork has raised already. */
int guardian_adopt(const struct semaphore *semaphore, struct guardian_ticket *ticket);
/*
 * Gives it a copy of a link or perf event, so that the last close is the guardian's. A ticket from
 * guardian_define() then stands for both. False if it could not take the copy.
 */
bool guardian_hold(int fd, enum removal_class class, struct guardian_ticket *ticket);

/* Its pid, or 0 if it has not been started or has been killed. */
pid_t guardian_pid(void);

/*
 * Lowers a semaphore, or queues a probe for removal. False if the guardian has been killed, which
 * leaves that to the caller.
 */
bool guardian_undo(struct guardian_ticket ticket);
/* Returns once the queued probes are gone. */
void guardian_await_removals(void);
/* Has it undo whatever is left, and waits for it to end. */
void guardian_stop(void);
