#include "tools/status_line.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "compat/clock.h"

#define REFRESH_NS (250 * NS_PER_MS)
#define WIPE "\r\033[K"

static bool shown;
static uint64_t next_refresh_ns;

/* Not from the background, and not after Ctrl-S: the write would block with the probes live. */
static bool terminal_is_ready(void)
{
    struct pollfd terminal = {STDERR_FILENO, POLLOUT, 0};

    if (!isatty(STDERR_FILENO) || !strcmp(getenv("TERM") ?: "", "dumb"))
        return false;
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return (foreground <= 0 || foreground == getpgrp()) && poll(&terminal, 1, 0) == 1;
}

void status_line_update(const struct run_status *status)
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

void status_line_wipe(void)
{
    if (shown && terminal_is_ready())
        fputs(WIPE, stderr);
    shown = false;
}
