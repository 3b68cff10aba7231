#include "tools/cli/messages.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "compat/proc/process.h"
#include "compat/util/clock.h"

#define REFRESH_NS (250 * NS_PER_MS)
#define WIPE "\r\033[K"

static struct buffer introduction;
static struct output *shared_output;
static bool shown;
static uint64_t next_refresh_ns;

int messages_introduce(pid_t pid)
{
    struct process *process;
    int err = process_open(pid, &process);

    if (err)
        return err;
    buffer_printf(&introduction, "Target: %s (pid %d)\n", process_name(process),
                  process_pid(process));
    process_close(process);
    return 0;
}

void messages_start(struct output *output)
{
    shared_output = output_is_stderr(output) ? output : NULL;
    log_set_writer(messages_say);
}

void messages_stop(void)
{
    messages_wipe_progress();
    log_set_writer(NULL);
    shared_output = NULL;
    buffer_free(&introduction);
}

void messages_say(const char *lines)
{
    struct buffer text = introduction;

    introduction = (struct buffer){0};
    buffer_add_text(&text, lines);
    messages_wipe_progress();
    if (shared_output && !output_add(shared_output, &text, 0))
        output_flush(shared_output, 0);
    else
        fputs(buffer_text(&text), stderr);
    buffer_free(&text);
}

/* Not from the background, and not after Ctrl-S: the write would block with the probes live. */
static bool terminal_is_ready(void)
{
    struct pollfd terminal = {STDERR_FILENO, POLLOUT, 0};

    if (!isatty(STDERR_FILENO) || !strcmp(getenv("TERM") ?: "", "dumb"))
        return false;
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return (foreground <= 0 || foreground == getpgrp()) && poll(&terminal, 1, 0) == 1;
}

void messages_show_progress(const struct run_status *status)
{
    struct winsize window;
    char line[128];

    if (status->elapsed_ns < next_refresh_ns)
        return;
    next_refresh_ns = status->elapsed_ns + REFRESH_NS;
    if (!terminal_is_ready())
        return;
    int width =
        snprintf(line, sizeof(line), "%.1f s elapsed, %" PRIu64 " events, %" PRIu64 " lost",
                 (double)status->elapsed_ns / NS_PER_SECOND, status->events, status->lost_events);
    /* A line that wraps cannot be wiped. */
    if (!ioctl(STDERR_FILENO, TIOCGWINSZ, &window) && window.ws_col && window.ws_col <= width)
        width = window.ws_col - 1;
    fprintf(stderr, WIPE "%.*s", width, line);
    shown = true;
}

void messages_wipe_progress(void)
{
    if (shown && terminal_is_ready())
        fputs(WIPE, stderr);
    shown = false;
}
