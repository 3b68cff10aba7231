/* Starts the user's command and holds it, before its own code runs, until its probes are live. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct launch;

struct launch_config {
    char *const *command;
    const char *user; /* or NULL */
    bool stdout_to_stderr;
    uint64_t wait_ns; /* give up after this long, or 10 s if that is longer; 0: never */
};

/*
 * Asked while pid (the command, or a process that a wrapper started) is held and has new files
 * mapped. settled says that pid is no wrapper or launcher, and has the libraries it starts with.
 * Returns 1 if pid is traced now, 0 to be asked again later, or a negative errno to give up.
 */
typedef int (*launch_attach_fn)(void *context, pid_t pid, bool settled);

/*
 * Returns with the command still held, once attach has returned 1. Otherwise it fails; the text of
 * attach's last refusal is then part of the error. If attach fails before the command has run any
 * code of its own, the command is taken back; otherwise it runs on.
 */
int launch_start(const struct launch_config *config, launch_attach_fn attach, void *context,
                 struct launch **launch);
void launch_release(struct launch *launch);

/* Releases it, and waits at most timeout_ms. True once it has ended, with its wait status. */
bool launch_ended(struct launch *launch, int timeout_ms, int *status);
/* The command runs on. */
void launch_close(struct launch *launch);
