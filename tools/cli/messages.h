/* What a run says on stderr: messages, and on a terminal one line that shows its progress. */
#pragma once

#include "core/report/output.h"
#include "core/run/run.h"

/*
 * Names a target. The names come first, but only once something else follows, so that a run that
 * fails at once prints its error alone.
 */
int messages_introduce(pid_t pid);

/* Between these, every log line passes through messages_say(). */
void messages_start(struct output *output);
void messages_stop(void);
/* Whole lines. If stderr is the output's pipe or terminal, they join its queue and never block. */
void messages_say(const char *lines);

void messages_show_progress(const struct run_status *status);
/* Takes the progress line off the screen, so that something else can be printed. */
void messages_wipe_progress(void);
