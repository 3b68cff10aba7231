/* Starts the user's command and holds it, before its own code runs, until its probes are live. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct launch;

struct launch_config {
    char *const *command;
    const char *user; /* or NULL */
    bool stdout_to_stderr;
};

/*
 * Asked while pid (the command, or a process that a wrapper started) is held and has new files
 * mapped. settled says that pid is no wrapper or launcher, and has the libraries it starts with.
 * Returns 1 if pid is traced now, 0 to be asked again later, or a negative errno to give up.
 */
typedef int (*launch_attach_fn)(void *context, pid_t pid, bool settled);

/*
 * Returns with the command still held, once attach has returned 1. Otherwise it fails; the text of
 * attach's last refusal is then part of the error.
 */
int launch_start(const struct launch_config *config, launch_attach_fn attach, void *context,
                 struct launch **launch);
void launch_release(struct launch *launch);

pid_t launch_pid(const struct launch *launch);
/* True once the command has ended, with its wait status. It waits at most timeout_ms for that. */
bool launch_ended(struct launch *launch, int timeout_ms, int *status);
/* The command runs on. */
void launch_close(struct launch *launch);
