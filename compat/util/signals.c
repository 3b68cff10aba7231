#include "compat/util/signals.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "compat/util/error.h"

static sigset_t steering_signals(void)
{
    struct sigaction hangup;
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGUSR1);
    /* Under nohup, a hang-up is not meant to end anything. */
    if (sigaction(SIGHUP, NULL, &hangup) || hangup.sa_handler != SIG_IGN)
        sigaddset(&set, SIGHUP);
    return set;
}

void signals_block(void)
{
    sigset_t set = steering_signals();

    /* With these blocked, the write that would raise them fails instead. */
    sigaddset(&set, SIGPIPE);
    sigaddset(&set, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &set, NULL);
}

int signals_open(int *fd)
{
    sigset_t set = steering_signals();

    if (*fd >= 0)
        return 0;
    *fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (*fd < 0)
        return error_set(errno, "cannot wait for signals (%m); %s",
                         errno == ENOSYS ? "the kernel needs CONFIG_SIGNALFD"
                                         : "raise the limit on open files (ulimit -n)");
    signals_block();
    return 0;
}

struct signals_seen signals_read(int fd)
{
    struct signals_seen seen = {0};
    struct signalfd_siginfo info;

    while (read(fd, &info, sizeof(info)) == sizeof(info)) {
        seen.report |= info.ssi_signo == SIGUSR1;
        if (info.ssi_signo != SIGUSR1)
            seen.stop = (int)info.ssi_signo;
    }
    return seen;
}
