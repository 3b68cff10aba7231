/* Starts the user's command and holds it, before its own code runs, until its probes are live. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "core/launch/hold.h"

struct launch;

struct launch_config {
    char *const *command;
    const char *user; /* or NULL */
    bool stdout_to_stderr;
    uint64_t wait_ns; /* give up after this long, or 10 s if that is longer; 0: never */
};

enum launch_answer {
    LAUNCH_ATTACHED,
    LAUNCH_ON_NEW_CODE, /* ask again when a process has mapped more files */
    LAUNCH_SOON,        /* also ask again about this process as it runs on */
};

/*
 * Asked about the command, or about a process that a wrapper started. Returns an enum
 * launch_answer, or a negative errno to give up.
 */
typedef int (*launch_attach_fn)(void *context, const struct hold_stop *stop);

/*
 * Returns with the command still held, once attach has succeeded. Otherwise it fails; the text of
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
